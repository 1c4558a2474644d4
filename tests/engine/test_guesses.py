"""Plain reads take a shortcut on SQLite. Whatever changes behind its back still binds the next one."""

import pytest

from runlatch import Blocked
from runlatch.core.records import Actor
from runlatch.engine.inspection import inspect_store
from runlatch.engine.operator.containment import Kill
from runlatch.engine.operator.evidence import Seal
from runlatch.engine.operator.trail import ListRuns
from tests.support import Clock, make_guard

CONFIG = """
    tools:
      read: {effect: read, metadata: {}}
      other: {effect: read}
    rules: [{id: ten, when: run.tools.read.calls > 10, decision: block}]
"""
ALICE = Actor(name="alice")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def elsewhere(tmp_path, clock):
    return make_guard(tmp_path, CONFIG, clock)


@pytest.fixture
def run(tmp_path, clock, elsewhere):
    run = make_guard(tmp_path, CONFIG, clock).run(agent="a", run_id="r")
    for _ in range(5):
        run.call("read", {}, dict)
    assert elsewhere.engine.tenant.store.query("SELECT calls FROM runs") == [(1,)], "no shortcut was taken"
    return run


def test_listings_are_exact(run, elsewhere):
    [row] = elsewhere.engine.query(ListRuns())
    assert (row.calls, row.records) == (5, 11)


def test_another_processes_calls_count(run, elsewhere):
    for _ in range(5):
        elsewhere.run(agent="a", run_id="r").call("read", {}, dict)
    with pytest.raises(Blocked, match="ten"):
        run.call("read", {}, pytest.fail)


@pytest.mark.parametrize(
    ("scope", "target"), [("tenant", None), ("agent", "a"), ("run", "r"), ("tool", "read")]
)
@pytest.mark.parametrize("in_flight", [False, True])
def test_a_kill_binds(run, elsewhere, scope, target, in_flight):
    ticket = run.admit("read", {}) if in_flight else None
    contained = elsewhere.engine.act(Kill(scope=scope, target=target), ALICE)
    assert len(contained.in_flight) == in_flight
    with pytest.raises(Blocked, match="suspended"):
        run.settle(ticket, "result") if in_flight else run.call("read", {}, pytest.fail)


def test_a_new_window_is_fed(run, tmp_path, clock):
    windowed = CONFIG.replace("run.tools", "windows.hour.tools") + "    windows: {hour: {period: 1h}}"
    guard = make_guard(tmp_path, windowed, clock)
    for _ in range(5):
        run.call("read", {}, dict)
    with pytest.raises(Blocked, match="ten"):
        guard.run(agent="a").call("read", {}, pytest.fail)


def test_the_sealer_misses_nothing(run, elsewhere):
    assert elsewhere.engine.act(Seal(), ALICE) == 11
    for _ in range(2):
        run.call("read", {}, dict)
    assert elsewhere.engine.act(Seal(), ALICE) == 4
    assert inspect_store(elsewhere.engine.tenant).faults == []


def test_a_run_that_another_process_ended_is_listed_as_open_again(run, elsewhere, clock):
    with elsewhere.run(agent="a", run_id="r"):
        pass
    run.facts()  # learns of the end, and writes nothing
    clock.advance(20)
    run.call("read", {}, dict)
    assert [row.status for row in elsewhere.engine.query(ListRuns())] == ["open"]
