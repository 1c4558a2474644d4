import pytest

from tests.evidence.story import CONFIG, play
from tests.postgres import database
from tests.support import Clock, make_guard


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def guard(tmp_path, clock, settings):
    with make_guard(tmp_path, CONFIG + settings, clock) as guard:
        yield guard


@pytest.fixture
def engine(guard, clock):
    """The engine, once the story has been played."""
    play(guard, clock)
    return guard.engine


@pytest.fixture
def settings(request):
    """More lines for runlatch.yaml, which choose the store."""
    return f"store: {database()}\n" if getattr(request, "param", "") == "postgres" else ""
