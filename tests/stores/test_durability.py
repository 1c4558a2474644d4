"""What must be on the disk is synced before it returns, and a sync covers only what came before it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from runlatch import ApprovalRequired, Blocked
from runlatch.core.records import Actor
from runlatch.engine.operator.containment import Kill
from runlatch.store import flusher
from tests.support import answer, make_guard

CONFIG = """
    tools: {read: {effect: read}, write: {arguments: [hold]}}
    rules: [{id: hold, when: action.arguments.hold == true, decision: require_approval}]
"""


def test_each_durable_step_syncs_before_it_returns(tmp_path, monkeypatch):
    guard, syncs = make_guard(tmp_path, CONFIG), []
    monkeypatch.setattr(flusher, "_sync", syncs.append)
    run = guard.run()
    assert [run.call(tool, {}, lambda: len(syncs)) for tool in ("read", "read", "write", "write")] == [
        1,
        1,
        2,
        3,
    ]
    with pytest.raises(ApprovalRequired) as held:
        run.call("write", {"hold": True}, pytest.fail)
    answer(guard, held.value.request_id)
    assert len(syncs) == 5
    guard.engine.act(Kill(scope="agent", target="other"), Actor(name="alice"))
    assert len(syncs) == 6


def test_a_write_does_not_run_if_the_sync_fails(tmp_path, monkeypatch):
    def failing(_):
        raise OSError(5, "Input/output error")

    guard = make_guard(tmp_path, CONFIG)
    monkeypatch.setattr(flusher, "_sync", failing)
    with pytest.raises(Blocked, match="Input/output error"):
        guard.run().call("write", {}, pytest.fail)


def test_every_writer_is_covered_by_a_sync_that_began_after_it_asked(tmp_path, monkeypatch):
    (tmp_path / "log").touch()
    shared, clock, finished, lock = flusher.Flusher(str(tmp_path / "log")), count(), [], threading.Lock()

    def slow_sync(_):
        began = next(clock)
        time.sleep(0.002)
        with lock:
            finished.append(began)

    def write(_):
        asked = next(clock)
        shared.flush()
        with lock:
            return max(finished) > asked

    monkeypatch.setattr(flusher, "_sync", slow_sync)
    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(write, range(600)))
    assert len(finished) < 600
