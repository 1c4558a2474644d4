"""A seeded sample of `benchmarks/simulation.py`."""

import pytest

from tests.postgres import database
from tests.simulation.campaigns import kill_repeatedly, simulate

OUTCOMES = {"admitted", "spent", "budget", "cap", "leak", "suspended", "outcome_unknown", "already_done"}


@pytest.fixture(params=["sqlite", "postgres"])
def postgres(request):
    return database() if request.param == "postgres" else None


def test_the_engine_agrees_with_the_model(tmp_path, postgres):
    seen = simulate(2, 2000, tmp_path, postgres)
    assert seen.keys() >= OUTCOMES | {"fault before", "fault after", "fault flush", "fault real"}


def test_killed_processes_break_no_limit_and_pay_nothing_twice(tmp_path, postgres):
    assert kill_repeatedly(1, 12, tmp_path, postgres) > 0
