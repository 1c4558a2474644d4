"""The remote client: the same decisions as a local engine, once each, and closed on failure."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlatch import ApprovalRequired, Blocked, Guard, OutcomeUnknown, Refused
from runlatch.core.errors import ConfigError, Denied, InputError, NotFound, Unavailable
from runlatch.core.records import TENANT_RUN, Actor
from runlatch.engine.operator.containment import Kill, ListSuspensions, Revive
from runlatch.engine.operator.operations import ListUnsettled, Reconcile
from runlatch.engine.operator.reviews import Answer
from runlatch.engine.operator.trail import ShowRun
from runlatch.engine.protocol import Admit, RunRef
from runlatch.sdk.remote import RemoteEngine
from tests.server.mocks import answering, losing_replies
from tests.server.serving import serving
from tests.support import runlatch

CONFIG = """
approvers: {finance: [alice]}
tools:
  echo: {effect: read, trusted: true}
  pay: {trusted: true, metadata: {run_fact_numeric_keys: [amount]}}
rules:
  - {id: large, when: action.arguments.amount > 1000, decision: require_approval, approvers: finance}
  - {id: cap, when: run.tools.pay.numericSums.amount > 1000000, decision: block}
"""
ANYONE = Actor(name="ignored")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("remote"), CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def guards(server):
    with server.engine() as engine, server.guard("agent") as remote:
        yield Guard(engine), remote


def nothing(**_):
    return None


def outcome(guard, tool, arguments, result=None):
    """What the caller sees, with the digests that approvals and twins rest on."""
    run = guard.run()
    try:
        run.call(tool, arguments, lambda **_: result)
        seen = "allow"
    except Refused as refusal:
        seen = type(refusal), refusal.reason_codes
    return run.id, seen, run.facts()


def assert_same(guards, tool, arguments, result=None):
    outcomes = [outcome(guard, tool, arguments, result) for guard in guards]
    assert outcomes[0][1:] == outcomes[1][1:]
    calls = [guards[0].engine.query(ShowRun(run=run)).links[1].record.call for run, *_ in outcomes]
    assert calls[0].digest == calls[1].digest
    return outcomes[0][1]


@dataclass
class Point:
    x: float


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


ODD = {
    "NaN": float("nan"),
    "infinity": float("-inf"),
    "decimal NaN": Decimal("NaN"),
    "fraction": 0.1,
    "long decimal": Decimal("0.100000000000000000000000000001"),
    "whole float": 45.0,
    "huge": 10**40,
    "too long": 10**5000,
    "text": "500",
    "true": True,
    "time": datetime(2026, 1, 1, tzinfo=UTC),
    "bytes": b"\x00\xff",
    "set": {2, 1},
    "dataclass": Point(1.5),
    "object": object(),
    "surrogate": "\ud800",
    "same keys": {1: 1, "1": 2},
    "deep": nested(70),
    "very deep": nested(5000),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_values_get_the_local_decision(guards, name):
    assert_same(guards, "pay", {"amount": ODD[name]})
    assert_same(guards, "echo", {"value": ODD[name]})
    assert_same(guards, "echo", {}, result={"value": ODD[name]})


def test_oversized_payloads_are_refused_as_they_are_locally(guards):
    assert assert_same(guards, "echo", {"value": "x" * (17 << 20)}) == (Blocked, ("invalid_argument",))
    assert assert_same(guards, "echo", {}, "x" * (33 << 20)) == (Blocked, ("invalid_content",))


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.decimals() | st.text() | st.dates()


@settings(max_examples=40)
@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6))
def test_any_value_gets_the_local_decision(guards, value):
    assert_same(guards, "pay", {"amount": value}, result=value)
    assert_same(guards, "echo", {"value": value})


def test_sums_stay_exact(guards):
    with guards[1].run() as run:
        for amount in (0.1, 0.2, Decimal("0.000000000000000000000000000001")):
            run.call("pay", {"amount": amount}, nothing)
        total = run.facts()["tools"]["pay"]["numericSums"]["amount"]
    assert total == Decimal("0.300000000000000000000000000001")


@pytest.mark.parametrize("run_id", ["", "a\nb", "\ud800", 7, "x" * 300])
def test_a_bad_name_is_bad_input(guards, run_id):
    for guard in guards:
        with pytest.raises(InputError):
            guard.run(run_id=run_id).call("echo", {}, nothing)


def test_the_token_fixes_the_agent(server):
    with server.guard("payments") as guard, server.engine() as engine:
        with guard.run() as unnamed, guard.run(agent="payments") as named:
            assert {engine.query(ShowRun(run=run.id)).run.agent for run in (unnamed, named)} == {"payments"}
        with pytest.raises(Blocked, match="cannot act as support"):
            guard.run(agent="support").call("echo", {}, pytest.fail)
    with server.guard("support") as other:
        with pytest.raises(Blocked, match="another agent"):
            other.run(run_id=named.id).call("echo", {}, pytest.fail)
        with pytest.raises(NotFound):
            other.run(run_id=named.id).facts()


def test_a_lost_reply_neither_counts_twice_nor_burns_an_approval(server):
    with losing_replies(server) as url, server.engine() as engine:
        reviewer = RemoteEngine(url, server.token("alice", "reviewer"))
        with Guard(RemoteEngine(url, server.token("lossy", "agent"))).run(prompt="Pay.") as run:
            run.call("pay", {"amount": 5}, nothing)
            with pytest.raises(ApprovalRequired) as held:
                run.call("pay", {"amount": 2000}, pytest.fail)
            assert reviewer.act(Answer(request=held.value.request_id, approved=True), ANYONE) == "approved"
            assert run.call("pay", {"amount": 2000}, lambda amount: amount) == 2000
        timeline = engine.query(ShowRun(run=run.id))
    tally = timeline.facts["tools"]["pay"]
    assert (tally["calls"], tally["numericSums"]["amount"]) == (2, 2005)
    [answer] = [link.record for link in timeline.links if type(link.record).__name__ == "Answered"]
    assert answer.actor == Actor(name="alice", authenticated=True)


def test_a_kill_and_a_revival_are_done_once(server):
    with server.guard("doomed") as guard, pytest.raises(ApprovalRequired) as held:
        guard.run().call("pay", {"amount": 2000}, pytest.fail)
    token, kill = server.token("root", "admin"), Kill(scope="agent", target="doomed")
    with server.engine() as engine:
        with losing_replies(server) as url:
            assert RemoteEngine(url, token).act(kill, ANYONE).voided == [held.value.request_id]
        with losing_replies(server, meanwhile=lambda: engine.act(kill, Actor(name="bob"))) as url:
            RemoteEngine(url, token).act(Revive(scope="agent", target="doomed"), ANYONE)
        assert [each.actor.name for each in engine.query(ListSuspensions())] == ["bob"]
        records = [link.record for link in engine.query(ShowRun(run=TENANT_RUN)).links[1:]]
    assert [(each.__struct_config__.tag, each.actor.name) for each in records] == [
        ("suspension", "root"),
        ("revival", "root"),
        ("suspension", "bob"),
    ]


def test_a_repeated_reconciliation_says_nothing_of_a_later_try(server):
    def pay():
        with pytest.raises(ZeroDivisionError):
            run.call("pay", {"amount": 7}, lambda amount: 1 / 0, operation_id="invoice")

    with server.guard("unsure") as guard, server.engine() as engine:
        run = guard.run()
        pay()
        [operation] = [each.call.operation for each in engine.query(ListUnsettled()) if each.run == run.id]
        with losing_replies(server, meanwhile=pay) as url:
            admin = RemoteEngine(url, server.token("root", "admin"))
            assert admin.act(Reconcile(operation=operation, effect="absent"), ANYONE) == "absent"
        with pytest.raises(OutcomeUnknown):
            run.call("pay", {"amount": 7}, pytest.fail, operation_id="invoice")


def test_an_attempt_id_that_is_used_again_does_not_pass_another_call(server):
    with server.client(server.token("careless", "agent")) as client:
        message = {"run": {"id": "careless"}, "tool": "pay", "attempt": "1"}
        replies = [
            client.post("/v1/admit", json={**message, "arguments": {"amount": n}}) for n in (1, 1, 2e6)
        ]
    assert replies[0].json() == replies[1].json()
    assert [reply.json()["decision"] for reply in replies] == ["allow", "allow", "block"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_share_a_client(server):
    def calls(_=None):
        for number in range(15):
            assert run.call("echo", {"value": number}, lambda value: value) == number
            run.call("pay", {"amount": 1, "note": os.urandom(8).hex()}, nothing)

    with server.guard("busy") as guard:
        run = guard.run()
        calls()
        if not (child := os.fork()):
            try:
                calls()
            finally:
                os._exit(0)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(calls, range(4)))
        os.waitpid(child, 0)
        assert run.facts()["tools"]["pay"]["calls"] == 6 * 15


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("runlatch.sdk.remote.PAUSES", (0,))


@pytest.mark.parametrize(
    "reply",
    [None, (200, b"{}"), (200, b"<html>"), (200, b""), (204, b""), (302, b""), (404, b"{}"), (502, b"down")],
)
def test_anything_but_a_verdict_fails_closed(reply, no_pauses):
    with answering(lambda *_: reply) as url, pytest.raises(Refused) as refused:
        Guard(RemoteEngine(url, "token")).run().call("echo", {}, pytest.fail)
    assert refused.value.reason_codes == ("store_unavailable",)


def test_a_closed_port_and_a_silent_server_fail_closed(no_pauses, monkeypatch):
    monkeypatch.setattr("runlatch.sdk.remote.AGENT_TIMEOUT", 0.1)
    message = Admit(run=RunRef(id="run"), tool="echo", arguments={})
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        engine = RemoteEngine(f"http://127.0.0.1:{port.getsockname()[1]}", "token")
        with pytest.raises(Unavailable, match="refused"):
            engine.admit(message)
        port.listen()
        with pytest.raises(Unavailable, match="timed out"):
            engine.admit(message)


def test_a_wrong_token_fails_closed_and_a_wrong_role_is_denied(server):
    with pytest.raises(Refused, match="unknown, expired or revoked"):
        Guard(server.remote("rlt_wrong")).run().call("echo", {}, pytest.fail)
    with pytest.raises(Denied, match="needs the role"):
        server.remote(server.token("eve", "agent")).act(Answer(request="any", approved=True), ANYONE)


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("http://guard.example", "token", "must start with https"),
        ("http://127.0.0.1.example", "token", "must start with https"),
        ("https://me:hunter2@guard.example", "token", "takes no user"),
        ("https://guard.example:port", "token", "not a valid address"),
        ("https://guard.example", None, "RUNLATCH_TOKEN"),
        ("https://guard.example", "a\r\nX-More: b", "RUNLATCH_TOKEN"),
    ],
)
def test_an_unsafe_setting_is_refused_before_anything_is_sent(url, token, cause):
    with pytest.raises(ConfigError, match=cause) as refused:
        RemoteEngine(url, token)
    assert "hunter2" not in str(refused.value)


def test_the_sdk_and_the_commands_follow_the_servers_configuration(server, tmp_path, monkeypatch):
    (tmp_path / "runlatch.yaml").write_text(f"store: {server.url}/\nmode: shadow\ntools: {{wire: {{}}}}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNLATCH_TOKEN", server.token("cli", "agent") + "\n")
    with Guard.load() as guard, guard.run() as run:
        with pytest.raises(Blocked, match="not declared"):
            run.call("wire", {}, pytest.fail)
        with pytest.raises(ApprovalRequired) as held:
            run.call("pay", {"amount": 1500.5}, pytest.fail)
        request = held.value.request_id
        assert runlatch("approve", request).returncode == 1
        monkeypatch.setenv("RUNLATCH_TOKEN", server.token("alice", "reviewer"))
        assert request in [
            json.loads(line)["id"] for line in runlatch("requests", "--json").stdout.splitlines()
        ]
        assert runlatch("approve", request, "--as", "alice").returncode == 2
        assert runlatch("approve", request).returncode == 0
        run.call("pay", {"amount": 1500.5}, nothing)
    assert [path.name for path in tmp_path.iterdir()] == ["runlatch.yaml"]
