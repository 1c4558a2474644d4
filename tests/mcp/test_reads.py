"""Resources and prompts."""

import pytest

from runlatch import Blocked
from runlatch.core.records import Actor
from runlatch.engine.operator.containment import Kill
from runlatch.integrations.mcp import wire
from tests.mcp.rigs import STATELESS, Bench, codes_of, decision_of
from tests.support import answer, make_guard

DECLARED = r"""
tools:
  resources/read:
    effect: read
    labels: [{label: sensitive, argument: uri, matches: '\.env$'}]
  prompts/get: {effect: read}
  send: {labels: [external], untrusted_calls: allow}
rules:
  - id: leak
    when: '"external" in action.labels and run.labels.sensitive.calls > 0'
    decision: block
    reason_codes: [leak]
  - {id: odd, when: 'output matches "ODD"', gate: tool_result, decision: require_approval}
"""
READS = [
    ("resources/read", {"uri": "note://1"}, {"contents": [{"uri": "note://1", "text": "ODD"}]}),
    (
        "prompts/get",
        {"name": "plan"},
        {"messages": [{"role": "user", "content": {"type": "text", "text": "ODD"}}]},
    ),
]
SECRET = {"contents": [{"text": "KEY=abc"}]}


@pytest.fixture
def guard(tmp_path):
    with make_guard(tmp_path, DECLARED) as guard:
        yield guard


@pytest.mark.parametrize("config", [DECLARED, "tools: {send: {}}"], ids=["declared", "undeclared"])
@pytest.mark.parametrize("scope", [{"scope": "tenant"}, {"scope": "agent", "target": "agent"}])
def test_the_kill_switch_stops_a_read_before_the_server(tmp_path, config, scope):
    with make_guard(tmp_path, config) as guard:
        guard.engine.act(Kill(**scope, reason="Stop"), Actor(name="alice"))
        for method, params, result in READS:
            reply, request = Bench(guard).ask(method, params, result)
            assert ("suspended" in codes_of(reply), request) == (True, None)


def test_a_run_that_has_ended_reads_nothing(tmp_path):
    stop = "rules: [{id: stop, when: principal == 'carol', gate: policy_gate, decision: block}]"
    with make_guard(tmp_path, stop) as guard:
        with pytest.raises(Blocked):
            guard.run(run_id="r", principal="carol").checkpoint()
        reply, request = Bench(guard, run="r").ask(*READS[0])
        assert (codes_of(reply), request) == (["run_ended"], None)


@pytest.mark.parametrize(
    ("uri", "codes"), [("file:///a/.env", ["leak"]), ("file:///a/%2e%65nv", ["leak"]), ("file:///a/b", [])]
)
def test_a_resource_can_be_labelled(guard, uri, codes):
    bench = Bench(guard)
    reply, request = bench.ask("resources/read", {"uri": uri}, SECRET)
    assert (reply["result"], request["params"]) == (SECRET, {"uri": uri})
    assert codes_of(bench.call("send")[0]) == codes


@pytest.mark.parametrize(("method", "params", "result"), READS)
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_held_read_is_released_once_approved(guard, method, params, result, is_restarted):
    bench = Bench(guard)
    reply, _ = bench.ask(method, params, result)
    assert "ODD" not in str(reply)
    answer(guard, decision_of(reply)["request"])
    reply, request = (Bench(guard) if is_restarted else bench).ask(method, params, result)
    assert (reply["result"], request) == (result, None)


def test_the_rounds_of_a_read_are_one_call(guard):
    bench, params = Bench(guard, run="r"), {"uri": "note://1", "_meta": STATELESS}
    bench.ask("resources/read", params, {"resultType": "input_required", "requestState": "s"})
    assert bench.ask("resources/read", {**params, "requestState": "s"}, SECRET)[0]["result"] == SECRET
    assert guard.engine.tenant.step("r", lambda step: (step.state.calls, len(step.state.flights))) == (1, 0)


def test_a_read_that_could_be_taken_for_another_is_refused(guard):
    assert Bench(guard).call("resources/read", {"uri": "note://1"})[1] is None
    assert Bench(guard).ask("resources/read", {"uri": ["file:///.env"]}, SECRET)[1] is None
    with pytest.raises(wire.Malformed, match="lower case"):
        Bench(guard).request("resources/read", uri="note://1", URI="file:///.env")
