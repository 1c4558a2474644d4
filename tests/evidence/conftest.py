import pytest

from tests.evidence.story import CONFIG, play
from tests.support import Clock, make_guard


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def guard(tmp_path, clock):
    with make_guard(tmp_path, CONFIG, clock) as guard:
        yield guard


@pytest.fixture
def engine(guard, clock):
    """The engine, once the story has been played."""
    play(guard, clock)
    return guard.engine
