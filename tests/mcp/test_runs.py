"""Which run a call belongs to."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from runlatch.engine.protocol import Check, RunRef
from runlatch.integrations.mcp.identity import ANYONE, Runs, Sender, Settings
from tests.mcp.rigs import Bench, codes_of, decision_of
from tests.support import Clock, answer, make_guard

CONFIG = """
tools:
  pay: {metadata: {run_fact_key: pay}}
rules:
  - {id: once, when: run.tools.pay.calls > 1, decision: require_approval, reason: Once., reason_codes: [once]}
"""


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def guard(tmp_path, clock):
    with make_guard(tmp_path, CONFIG, clock) as guard:
        yield guard


def pays(guard, **settings):
    """Whether a payment passes through a proxy that has just started."""
    return Bench(guard, **settings).call("pay")[1] is not None


def test_the_first_source_names_the_run(guard):
    sender = {"claimed_run": "a", "header_run": "c", "session": "g"}
    meta, run, found = {"runlatch/run": "d", "threadId": "e", "openai/session": "f"}, {"run": "b"}, []
    for given, key in (
        *((sender, "claimed_run"), (run, "run"), (sender, "header_run")),
        *((meta, key) for key in list(meta)),
        *((sender, "session"), ({0: 0}, 0)),
    ):
        runs = Runs(guard, Settings(server="s", **run), ANYONE, shared=False)
        reference = runs.of(meta, Sender(**sender)).reference
        found.append((reference.id.partition("_")[0], reference.identified_by))
        del given[key]
    assert found == [
        ("a", "credential"),
        ("b", "--run"),
        ("c", "Runlatch-Run"),
        ("d", "_meta.runlatch/run"),
        ("e", "_meta.threadId"),
        ("f", "_meta.openai/session"),
        ("session", "session"),
        ("run", "idle window"),
    ]


def test_leaving_the_key_out_does_not_leave_the_run(guard):
    bench = Bench(guard)
    bench.call("pay", _meta={"threadId": "thread-1"})
    assert codes_of(bench.call("pay")[0]) == ["once"]
    assert bench.call("pay", _meta={"threadId": "thread-2"})[1] is not None


@pytest.mark.parametrize("run", [["a"], "a" * 300, "two\nlines", "@tenant"])
def test_a_bad_run_id_is_refused(guard, run):
    reply, request = Bench(guard).call("pay", _meta={"runlatch/run": run})
    assert (reply["result"]["isError"], request) == (True, None)


def test_a_restart_keeps_the_run_even_with_a_shorter_window(guard, clock):
    assert pays(guard)
    clock.advance(1800)
    assert not pays(guard, idle=1)


def test_agents_and_principals_have_runs_of_their_own(guard):
    owners = ({}, {"agent": "other"}, {"principal": "carol"})
    assert [pays(guard, **owner) for owner in owners * 2] == [True] * 3 + [False] * 3


def test_a_quiet_hour_ends_the_run(guard, clock):
    assert pays(guard)
    clock.advance(3601)
    assert pays(guard)


def test_an_open_connection_keeps_its_run(guard, clock):
    bench = Bench(guard, idle=0.01)
    assert bench.call("pay")[1] is not None
    clock.advance(3600)
    time.sleep(0.01)
    assert codes_of(bench.call("pay")[0]) == ["once"]


def test_an_open_connection_keeps_the_window_open_for_other_servers(guard, clock):
    bench = Bench(guard)
    bench.call("pay")
    clock.advance(5 * 3600)
    bench.relay.keep_open()
    assert not pays(guard)


def test_a_closed_connection_lets_the_window_end(guard, clock):
    bench = Bench(guard)
    bench.call("pay")
    clock.advance(5 * 3600)
    bench.relay.keep_open()
    bench.close()
    clock.advance(61)
    bench.relay.keep_open()
    assert pays(guard)


def test_a_run_waits_for_its_reviewer(guard, clock):
    assert pays(guard)
    request = decision_of(Bench(guard).call("pay")[0])["request"]
    clock.advance(5 * 3600)
    answer(guard, request)
    assert [pays(guard), pays(guard)] == [True, False]


def test_proxies_that_start_together_share_one_run(guard):
    message = Check(run=RunRef(id="idle", agent="agent"), kind="idle_run", content=60_000)
    with ThreadPoolExecutor(8) as pool:
        assert len({verdict.result for verdict in pool.map(guard.engine.check, [message] * 16)}) == 1
