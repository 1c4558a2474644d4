"""Windows and sequences: across runs, processes, restarts and changes of policy."""

import multiprocessing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlatch import Blocked, Guard, NotExecuted
from tests.support import Clock, make_guard

TOOLS = """
    tools:
      pay: {metadata: {run_fact_arg_keys: [to], run_fact_numeric_keys: [amount]}}
      secret: {effect: read, trusted: true}
      send: {labels: [external]}
"""


def cap(limit=2000, per="agent", period="24h", name="daily"):
    return f"""{TOOLS}
    windows: {{{name}: {{period: {period}, per: {per}}}}}
    rules: [{{id: cap, when: windows.{name}.tools.pay.numericSums.amount > {limit}, decision: block}}]
    """


def order(options=""):
    return f"""{TOOLS}
    sequences: {{leak: {{steps: [secret, external], {options}}}}}
    rules: [{{id: leak, when: sequences.leak.matched, decision: block}}]
    """


def runs(guard, tool, arguments=None, **run):
    try:
        guard.run(**run).call(tool, arguments or {}, lambda **_: None)
    except Blocked as refusal:
        assert refusal.reason_codes in (("cap",), ("leak",))
        return False
    return True


def pays(guard, amount, to="ann", **run):
    return runs(guard, "pay", {"to": to, "amount": amount}, **run)


def pay_in_own_run(path, worker):
    guard = Guard.load(path)
    return sum(pays(guard, 45, f"p{worker}-{n}", run_id=f"run-{worker}") for n in range(20))


def test_six_processes_in_six_runs_stop_at_exactly_44(tmp_path):
    make_guard(tmp_path, cap())
    with multiprocessing.get_context("spawn").Pool(6) as pool:
        assert sum(pool.starmap(pay_in_own_run, [(tmp_path / "runlatch.yaml", n) for n in range(6)])) == 44


@pytest.mark.parametrize(
    ("per", "shares", "apart"),
    [
        ("agent", {"principal": "dan"}, {"agent": "other"}),
        ("principal", {"agent": "other"}, {"principal": "dan"}),
        ("argument.to", {"agent": "other", "to": " ANN"}, {"to": "bo"}),
    ],
)
def test_a_window_is_kept_for_each_owner(tmp_path, per, shares, apart):
    guard, first = make_guard(tmp_path, cap(100, per)), {"principal": "carol"}
    assert pays(guard, 100, **first)
    assert not pays(guard, 1, **first | shares)
    assert pays(guard, 1, **first | apart)


def test_a_window_survives_a_restart_a_new_name_and_a_new_limit(tmp_path):
    assert pays(make_guard(tmp_path, cap(100)), 100)
    guard = make_guard(tmp_path, cap(150, name="renamed"))
    assert [pays(guard, 51), pays(guard, 50)] == [False, True]


@pytest.mark.parametrize("per", ["agent", "argument.to"])
def test_a_new_window_is_filled_from_the_records(tmp_path, per):
    clock = Clock()
    guard = make_guard(tmp_path, TOOLS, clock)
    pays(guard, 1000)
    clock.advance(25 * 3600)
    pays(guard, 60)
    guard.run().admit("pay", {"to": "ann", "amount": 30})
    run = guard.run()
    run.settle(run.admit("pay", {"to": "ann", "amount": 500}), error=NotExecuted())
    guard = make_guard(tmp_path, cap(100, per), clock)
    assert [pays(guard, 11), pays(guard, 10)] == [False, True]


def test_a_host_with_an_older_configuration_still_feeds_the_window(tmp_path):
    old = make_guard(tmp_path, TOOLS)
    pays(old, 10, run_id="old")
    new = make_guard(tmp_path, cap(100))
    pays(old, 90, run_id="old")
    assert not pays(new, 1)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2400), st.integers(1, 60)), max_size=25))
def test_a_window_errs_only_towards_strictness_and_by_one_bucket(tmp_path_factory, steps):
    clock, paid = Clock(), []
    guard = make_guard(
        tmp_path_factory.mktemp("window"), "    store: ':memory:'" + cap(100, period="1h"), clock
    )
    for seconds, amount in steps:
        clock.advance(seconds)
        exact, rounded = (
            sum(n for at, n in paid if at > clock.now - span) for span in (3_600_000, 3_660_000)
        )
        if pays(guard, amount):
            assert exact + amount <= 100
            paid.append((clock.now, amount))
        else:
            assert rounded + amount > 100


def test_order_matters_within_a_run(tmp_path):
    guard = make_guard(tmp_path, order())
    assert [runs(guard, tool, run_id="r") for tool in ("send", "secret", "send")] == [True, True, False]
    assert runs(guard, "send", run_id="another")


def test_a_sequence_spans_an_agents_runs_for_as_long_as_it_says(tmp_path):
    clock = Clock()
    guard = make_guard(tmp_path, order("per: agent, within: 1h"), clock)
    assert [runs(guard, tool) for tool in ("send", "secret", "send")] == [True, True, False]
    assert runs(guard, "send", agent="other")
    clock.advance(3601)
    assert runs(guard, "send")


@pytest.mark.parametrize("options", ["", "per: agent"])
def test_a_new_sequence_sees_what_came_before_it(tmp_path, options):
    guard = make_guard(tmp_path, TOOLS)
    runs(guard, "secret", run_id="r")
    for number in range(140):  # past a snapshot
        pays(guard, number, run_id="r")
    assert not runs(make_guard(tmp_path, order(options)), "send", run_id="r")


@pytest.mark.parametrize("options", ["", "per: agent"])
def test_a_step_counts_while_in_flight_and_not_once_it_is_known_not_to_have_run(tmp_path, options):
    guard = make_guard(tmp_path, order(options))
    ticket = guard.run(run_id="r").admit("secret", {})
    assert not runs(guard, "send", run_id="r")
    guard.run(run_id="r").settle(ticket, error=NotExecuted())
    assert runs(guard, "send", run_id="r")
