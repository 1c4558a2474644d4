"""Six processes on one database. SQLite's single lock would hide a missing one; here each must be there."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, takewhile

import pytest

from runlatch import Blocked, OutcomeUnknown, Refused
from runlatch.core.records import Actor
from runlatch.engine.inspection import inspect_store
from runlatch.engine.operator.containment import Kill
from runlatch.engine.operator.evidence import Seal
from runlatch.engine.operator.sweep import Sweep
from runlatch.engine.operator.trail import ListRuns
from tests.stores.conftest import CONFIG

PROCESSES = 6
FORK = multiprocessing.get_context("fork")
ADMIN = Actor(name="alice")

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@contextmanager
def racing(work):
    """Runs `work(number)` in forked processes that start together. The list is filled when the block ends."""
    barrier, results, found = FORK.Barrier(PROCESSES), FORK.SimpleQueue(), []

    def child(number):
        barrier.wait(60)
        try:
            results.put(work(number))
        except BaseException as error:
            results.put(AssertionError(repr(error)))

    processes = [FORK.Process(target=child, args=(n,), daemon=True) for n in range(PROCESSES)]
    for process in processes:
        process.start()
    try:
        yield found
        found += [results.get() for _ in processes]
        assert not [each for each in found if isinstance(each, AssertionError)]
    finally:
        for process in processes:
            process.kill()
            process.join()


def race(work):
    with racing(work) as results:
        pass
    return results


def attempt(run, tool, **arguments):
    """`ran`, or the first rule that refused the call."""
    try:
        return run.call(tool, arguments, lambda **_: "ran")
    except Refused as refusal:
        return "unavailable" if "cannot be used" in refusal.reason else refusal.verdict.matches[0].rule


def tally(results):
    outcomes = [outcome for each in results for outcome in each]
    return {outcome: outcomes.count(outcome) for outcome in outcomes}


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def admitted(guard):
    return sum(row.calls for row in guard.engine.query(ListRuns(limit=1000)))


def assert_sound(guard):
    guard.engine.act(Seal(), ADMIN)
    assert list(inspect_store(guard.engine.tenant, lambda *_: None).faults) == []


def test_exactly_88_payments_in_one_run(guard_on, url):
    guard = guard_on(url)
    results = race(
        lambda n: [attempt(guard.run(run_id="r"), "pay", amount=45, invoice=[n, i]) for i in range(20)]
    )
    assert tally(results) == {"ran": 88, "run-cap": 32}
    assert_sound(guard)


def test_exactly_44_under_a_cap_across_runs(guard_on, url):
    guard = guard_on(url)
    results = race(lambda n: [attempt(guard.run(), "wire", amount=45, invoice=[n, i]) for i in range(15)])
    assert tally(results) == {"ran": 44, "daily-cap": 46}
    assert_sound(guard)


def test_of_twins_in_different_runs_one_is_admitted(guard_on, url):
    guard, barrier = guard_on(url), FORK.Barrier(PROCESSES)

    def work(_):
        won = []
        for invoice in range(25):
            barrier.wait(60)
            with suppress(OutcomeUnknown):
                guard.run().admit("mail", {"invoice": invoice})
                won.append(invoice)
        return won

    assert tally(race(work)) == dict.fromkeys(range(25), 1)


def test_no_call_is_admitted_after_a_kill_returns(guard_on, url):
    guard = guard_on(url)

    def work(number):
        run = guard.run(agent="payments")
        return next(outcome for i in count() if (outcome := attempt(run, "mail", n=[number, i])) != "ran")

    with racing(work) as results:
        until(lambda: admitted(guard) > 60)
        guard.engine.act(Kill(scope="agent", target="payments"), ADMIN)
        at_kill = admitted(guard)
    assert (results, admitted(guard)) == (["suspended"] * PROCESSES, at_kill)
    assert_sound(guard)


def test_a_kill_waits_for_the_step_under_way(guard_on, url):
    engine = guard_on(url).engine
    with ThreadPoolExecutor(1) as pool:

        def work(_):
            killing = pool.submit(engine.act, Kill(scope="tenant"), ADMIN)
            until(
                lambda: (
                    killing.done() or engine.tenant.store.query("SELECT 1 FROM pg_locks WHERE NOT granted")
                )
            )
            return killing, killing.done()

        killing, was_done = engine.tenant.step("r", work)
    assert not was_done and killing.exception() is None


def test_a_window_that_is_added_under_load_misses_no_call(guard_on, url):
    guard, stop = guard_on(url), FORK.Event()
    config = CONFIG.replace("    windows:\n", "    windows:\n      weekly: {period: 7d, per: tenant}\n")
    config += "      - {id: week, when: windows.weekly.tools.pay.numericSums.amount > 0, decision: block}"

    def work(number):
        run = guard.run()
        return [
            attempt(run, "pay", amount=1, n=[number, i])
            for i in takewhile(lambda _: not stop.is_set(), count())
        ]

    with racing(work) as results:
        until(lambda: admitted(guard) > 60)
        later = guard_on(url, config=config)
        registered = admitted(guard)
        until(lambda: admitted(guard) > registered + 60)
        stop.set()
    with pytest.raises(Blocked) as refusal:
        later.run().call("pay", {"amount": 1}, pytest.fail)
    assert "unavailable" not in tally(results)
    assert list(refusal.value.verdict.evaluated.values()) == [tally(results)["ran"] + 1]


def test_killing_postgresql_under_load_loses_no_admitted_write(guard_on, own_server):
    guard, ran, failed = guard_on(own_server.database()), FORK.Value("i"), FORK.Value("i")

    def effect(**_):
        with ran.get_lock():
            ran.value += 1

    def work(number):
        run = guard.run()
        for invoice in count():
            try:
                run.call("wire", {"amount": 4, "n": [number, invoice]}, effect)
            except Blocked as refusal:
                if "cannot be used" not in refusal.reason:
                    return refusal.verdict.matches[0].rule
                failed.value = 1
                time.sleep(0.02)

    with racing(work) as results:
        while ran.value < 60:
            guard.engine.act(Seal(), ADMIN)
            guard.engine.act(Sweep(), ADMIN)
        own_server.kill()
        until(lambda: failed.value)
        at_kill = ran.value
        own_server.start()
    assert results == ["daily-cap"] * PROCESSES
    # A commit whose reply was lost counts, although its tool never ran.
    assert at_kill < 500 - PROCESSES <= ran.value <= admitted(guard) == 500
    assert_sound(guard)
