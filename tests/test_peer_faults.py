"""Seventeen faults that other guards have shipped, by number. Runlatch has none of them."""

import ast
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from runlatch import ApprovalRequired, Blocked, ConfigError, OutcomeUnknown, Refused
from runlatch.core.records import Actor
from runlatch.engine.inspection import inspect_store
from runlatch.engine.operator.containment import Kill
from runlatch.store.sqlite import SqliteStore
from tests.support import ROOT, Clock, answer, make_guard, runlatch

TOOLS = """
tools:
  read_secret: {effect: read, trusted: true, labels: [sensitive]}
  note: {effect: read, trusted: true}
  send: {labels: [external]}
  pay: {metadata: {run_fact_numeric_keys: [amount]}, arguments: [tip]}
"""
CAP_OF_TEN = "chains: [{template: budget, tool: pay, max_calls: 10, decision: block}]"
DAILY = "windows: {daily: {period: 24h}}\n"
HOLD_LARGE = "rules: [{id: large, when: action.arguments.amount > 100, decision: require_approval}]"


class Agent:
    """A guarded program on one store. `done` has the arguments of each call that really ran."""

    def __init__(self, folder):
        self.folder, self.clock, self.done, self.guard = folder, Clock(), [], None

    def start(self, rules):
        """Starts or restarts it. Nothing but the store carries over."""
        if self.guard:
            self.guard.close()
        self.guard = make_guard(self.folder, TOOLS + rules, self.clock)

    def call(self, tool, run="run", /, **arguments):
        with self.guard.run(agent="agent", run_id=run) as entered:
            entered.call(tool, arguments, lambda **given: self.done.append(given))

    def refused(self, kind, tool, /, **arguments):
        before = len(self.done)
        with pytest.raises(kind) as caught:
            self.call(tool, **arguments)
        assert len(self.done) == before
        return caught.value


@pytest.fixture
def agent(tmp_path):
    made = Agent(tmp_path)
    yield made
    if made.guard:
        made.guard.close()


def test_01_leaving_a_field_out_does_not_evade_a_block(agent):
    agent.start("rules: [{id: no-large-tip, when: action.arguments.tip > 10, decision: block}]")
    agent.call("pay", amount=1, tip=1)
    assert agent.refused(Blocked, "pay", amount=1).reason_codes == ("rule_error",)
    assert agent.refused(Blocked, "pay", tip=1).reason_codes == ("invalid_argument",)


@pytest.mark.parametrize("path", ["action.arguments.amuont", "run.tools.pay.numericSums.amuont"])
def test_02_a_misspelt_field_does_not_load(agent, path):
    with pytest.raises(ConfigError, match=r"Did you mean '[\w.]*amount'"):
        agent.start(f"rules: [{{id: cap, when: {path} > 10, decision: block}}]")


def test_03_a_kill_from_elsewhere_stops_the_next_call(agent):
    agent.start("")
    with agent.guard.run(agent="agent") as run, make_guard(agent.folder, TOOLS, agent.clock) as operator:
        run.call("note", {}, dict)
        operator.engine.act(Kill(scope="agent", target="agent"), Actor(name="dana"))
        with pytest.raises(Blocked) as caught:
            run.call("note", {}, pytest.fail)
    assert caught.value.reason_codes == ("suspended",)


def test_04_a_log_that_rolled_over_and_ends_torn_still_verifies(agent, tmp_path_factory):
    agent.start("")
    agent.call("pay", amount=1)
    agent.start("")  # closing moves the write-ahead log into the store, and the next one starts afresh
    for amount in (2, 3):
        agent.call("pay", amount=amount)
    whole = inspect_store(agent.guard.engine.tenant).records

    crashed = tmp_path_factory.mktemp("crashed")
    shutil.copytree(agent.folder / ".runlatch", crashed / ".runlatch", ignore=shutil.ignore_patterns("*-shm"))
    log = crashed / ".runlatch" / "runlatch.db-wal"
    log.write_bytes(log.read_bytes()[:-100])
    with make_guard(crashed, TOOLS, agent.clock) as recovered:
        found = inspect_store(recovered.engine.tenant)
    assert (found.faults, found.records) == ([], whole - 1)


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_05_decisions_are_on_record_with_no_setting(agent, mode):
    agent.start(f"mode: {mode}\n{HOLD_LARGE}")
    with suppress(ApprovalRequired):
        agent.call("pay", amount=500)
    shown = runlatch("show", "run", cwd=agent.folder).stdout
    assert "pay amount=500" in shown
    assert "rule large" in shown


def test_06_blocked_and_held_calls_use_no_budget(agent):
    agent.start(f"{CAP_OF_TEN}\n{HOLD_LARGE}")
    for number in range(12):
        agent.refused(ApprovalRequired, "pay", amount=500 + number)
        agent.refused(Blocked, "pay", amount=-1)
    for amount in range(10):
        agent.call("pay", amount=amount)
    assert agent.refused(Blocked, "pay", amount=10).reason_codes == ("run_chain_budget",)


def test_07_of_fifty_parallel_calls_ten_pass_a_cap_of_ten(agent):
    agent.start(CAP_OF_TEN)

    def admit(amount):  # none is settled, so each is judged while the others are in flight
        with suppress(Blocked):
            return run.admit("pay", {"amount": amount})

    with agent.guard.run(agent="agent") as run, ThreadPoolExecutor(50) as threads:
        assert sum(ticket is not None for ticket in threads.map(admit, range(50))) == 10


def test_08_a_cap_survives_a_restart(agent):
    agent.start(CAP_OF_TEN)
    for amount in range(10):
        agent.call("pay", amount=amount)
    agent.start(CAP_OF_TEN)
    assert agent.refused(Blocked, "pay", amount=10).reason_codes == ("run_chain_budget",)


def test_09_a_flow_rule_outlasts_a_thousand_calls(agent):
    agent.start("""rules: [{id: leak, when: '"sensitive" in action.flows', decision: block}]""")
    with agent.guard.run(agent="agent", run_id="run") as run:
        run.call("read_secret", {}, lambda: {"key": "k7Qx93mZpL2w"})
        for number in range(1000):
            run.call("note", {"number": number}, dict)
    assert "leak" in agent.refused(Blocked, "send", body="It is k7Qx93mZpL2w.").reason_codes


def test_10_a_windows_cost_does_not_grow_with_its_calls(agent, monkeypatch):
    """Counts SQLite's instructions, which a scan would add to, and the bytes that it hands over."""
    work = {"instructions": 0, "bytes": 0}
    connect = SqliteStore._connect

    def instruction():
        work["instructions"] += 1

    def row(cursor, values):
        work["bytes"] += sum(len(value) for value in values if isinstance(value, (bytes, str)))
        return values

    def metered(store, timeout):
        connection = connect(store, timeout)
        connection.set_progress_handler(instruction, 1)
        connection.row_factory = row
        return connection

    def cost_after(calls):
        for number in range(calls):
            agent.clock.advance(20 * 3600 / 1000)
            agent.call("pay", f"run-{calls}-{number // 50}", amount=number)
        with monkeypatch.context() as patch:
            patch.setattr(SqliteStore, "_connect", metered)
            agent.start(rules)
            work.update(instructions=0, bytes=0)
            agent.call("pay", f"after-{calls}", amount=1)
            cost = dict(work)
        agent.start(rules)
        return cost

    rules = f"{DAILY}chains: [{{template: budget, tool: pay, max_calls: 1002, window: daily}}]"
    agent.start(rules)
    few, many = cost_after(100), cost_after(900)
    assert all(0 < many[unit] < 1.5 * few[unit] for unit in work), (few, many)
    agent.refused(ApprovalRequired, "pay", amount=1)  # so the window did hold them all


def test_12_a_connection_to_a_replaced_store_reports_no_success(agent):
    agent.start("")
    agent.call("pay", amount=1)
    store = agent.folder / ".runlatch" / "runlatch.db"
    shutil.copy(store, agent.folder / "restored.db").replace(store)
    assert agent.refused(Refused, "pay", amount=2).reason_codes == ("store_unavailable",)


def test_13_a_retried_task_does_not_pay_again(agent):
    def pay_and_lose_the_reply(amount):
        raise TimeoutError

    agent.start("")
    with pytest.raises(TimeoutError), agent.guard.run(agent="agent", run_id="first-try") as run:
        run.call("pay", {"amount": 45}, pay_and_lose_the_reply)
    agent.start("")
    agent.refused(OutcomeUnknown, "pay", amount=45)


def test_14_only_the_approved_arguments_run(agent):
    agent.start(HOLD_LARGE)
    answer(agent.guard, agent.refused(ApprovalRequired, "pay", amount=500, to="ann").request_id)
    agent.refused(ApprovalRequired, "pay", amount=900, to="ann")
    agent.refused(ApprovalRequired, "pay", amount=500, to="eve")
    agent.call("pay", amount=500, to="ann")
    assert agent.done == [{"amount": 500, "to": "ann"}]


def test_16_a_request_and_its_approval_survive_restarts(agent):
    agent.start(HOLD_LARGE)
    request = agent.refused(ApprovalRequired, "pay", amount=500).request_id
    agent.start(HOLD_LARGE)
    answer(agent.guard, request)
    agent.start(HOLD_LARGE)
    agent.call("pay", amount=500)
    assert agent.done == [{"amount": 500}]


# These need a real client, framework, host or database, so the test is in that suite.
ELSEWHERE = [
    ("11 an elicitation's reply is relayed", "mcp/test_peers.py", "test_progress_questions_and_cancellation"),
    (
        "12 a cut connection is no success",
        "stores/test_postgres.py",
        "test_a_commit_that_is_cut_is_no_success_and_is_not_sent_again",
    ),
    (
        "13 an activity's retry does not pay again",
        "temporal/test_retries.py",
        "test_an_unknown_outcome_waits_for_a_person",
    ),
    (
        "14 a resume runs what was approved",
        "temporal/test_pauses.py",
        "test_a_held_activity_keeps_its_arguments_and_can_be_cancelled",
    ),
    (
        "15 a sibling tool runs once",
        "frameworks/test_every_framework.py",
        "test_a_held_call_survives_a_restart_and_runs_once_and_so_does_its_sibling",
    ),
    (
        "15 a sibling activity runs once",
        "temporal/test_pauses.py",
        "test_a_sibling_of_a_held_activity_runs_once",
    ),
    ("17 the host obeys a refusal", "hooks/test_real_hosts.py", "test_a_secret_file_does_not_leave"),
]


@pytest.mark.parametrize(("fault", "file", "name"), ELSEWHERE, ids=[row[0] for row in ELSEWHERE])
def test_a_doors_suite_has_its_test(fault, file, name):
    module = ast.parse((ROOT / "tests" / file).read_text(encoding="utf-8"))
    assert name in {getattr(node, "name", None) for node in module.body}, fault
