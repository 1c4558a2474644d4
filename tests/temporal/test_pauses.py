import asyncio
from binascii import hexlify, unhexlify
from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec

from runlatch import Guard
from runlatch.core.records import Actor
from runlatch.engine.operator.containment import Kill
from runlatch.integrations.temporal import RunlatchPlugin
from tests.server.serving import serving
from tests.support import make_guard
from tests.temporal import flows
from tests.temporal.flows import Step
from tests.temporal.rigs import pause_of, refusal, scheduled, until

pytestmark = pytest.mark.anyio

CONFIG = """
tools:
  pay: {metadata: {run_fact_numeric_keys: [amount]}}
  post: {metadata: {run_fact_key: post}}
  fetch: {effect: read, trusted: true}
rules:
  - {id: budget, when: run.tools.pay.numericSums.amount > 100, decision: require_approval}
  - {id: huge, when: action.arguments.amount > 1000, decision: block, reason: Never above 1000.}
  - {id: salary, when: 'output.text matches "salary"', decision: require_approval}
  - {id: two-posts, when: run.tools.post.calls > 1, gate: policy_gate, decision: require_approval}
"""


class Tools:
    def __init__(self):
        self.ran = []

    @activity.defn
    async def pay(self, invoice: str | list[str], amount: int):
        self.ran.append(invoice)
        return {"paid": invoice}

    @activity.defn
    def post(self, text: str) -> dict:
        self.ran.append(text)
        return {"text": text}

    @activity.defn
    def fetch(self, text: str) -> dict:
        return self.post(text)


@pytest.fixture
def tools(rig):
    rig.load(CONFIG)
    tools = Tools()
    tools.all = tools.pay, tools.post, tools.fetch
    return tools


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_a_held_activity_with_one_attempt_waits_and_then_runs_once(rig, tools, local):
    async with rig.worker(*tools.all):
        handle = await rig.steps(Step("pay", ["inv-1", 500], attempts=1, local=local))
        await pause_of(handle)
        assert tools.ran == []
        await rig.answer()
        assert await handle.result() == [{"paid": "inv-1"}]
    assert tools.ran == ["inv-1"]


async def test_a_block_and_a_rejection_fail_the_activity_for_good(rig, tools):
    async with rig.worker(*tools.all):
        blocked = await refusal(await rig.steps(Step("pay", ["inv-secret", 5000])))
        handle = await rig.steps(Step("pay", ["inv-1", 500]))
        await rig.answer(approved=False)
        rejected = await refusal(handle)
    assert (blocked.kind, blocked.attempt) == ("Blocked", 1)
    assert blocked.for_agent.startswith("Never above 1000.")
    assert "inv-secret" not in repr(blocked) and "5000" not in repr(blocked)
    assert (rejected.kind, rejected.reason_codes, tools.ran) == ("Blocked", ("rejected",), [])


async def test_a_pause_holds_no_slot_adds_no_events_and_is_not_ended_by_a_false_wake_up(rig, tools):
    plugin = rig.plugin(lease=timedelta(seconds=1))
    async with rig.worker(*tools.all, plugin=plugin, max_concurrent_activities=1):
        handle = await rig.steps(Step("pay", ["inv-1", 500]))
        await pause_of(handle)
        events = len((await handle.fetch_history()).events)
        await (await rig.steps(Step("pay", ["inv-2", 5]))).result()
        pause = await pause_of(handle, attempt=2)
        assert len((await handle.fetch_history()).events) == events

        waker = rig.client.get_async_activity_handle(
            workflow_id=handle.id, run_id=handle.result_run_id, activity_id=pause.activity_id
        )
        await waker.complete("approved")

        async def paused_again():
            return await scheduled(handle) == ["pay", "runlatch.wait", "pay", "runlatch.wait"]

        await until(paused_again)
        assert tools.ran == ["inv-2"]
        await rig.answer()
        await handle.result()
    assert tools.ran == ["inv-2", "inv-1"]


async def test_a_worker_that_stops_hands_its_pauses_over_before_their_lease_ends(rig, tools):
    plugin = rig.plugin(lease=timedelta(hours=1))
    async with rig.worker(*tools.all, plugin=plugin):
        handle = await rig.steps(Step("pay", ["inv-1", 500]))
        await pause_of(handle)
    await rig.answer()
    async with rig.worker(*tools.all, plugin=plugin):
        assert await handle.result() == [{"paid": "inv-1"}]


async def test_the_kill_switch_ends_a_pause(rig, tools):
    async with rig.worker(*tools.all):
        handle = await rig.steps(Step("pay", ["inv-1", 500]))
        await pause_of(handle)
        rig.guard.engine.act(Kill(scope="agent", target="payments"), Actor(name="bob"))
        assert "suspended" in (await refusal(handle)).reason_codes
    assert tools.ran == []


async def test_a_sibling_of_a_held_activity_runs_once(rig, tools):
    async with rig.worker(*tools.all):
        handle = await rig.start(flows.Together.run, [Step("pay", ["inv-1", 500]), Step("post", ["hello"])])
        await until(lambda: tools.ran)
        await rig.answer()
        assert await handle.result() == [{"paid": "inv-1"}, {"text": "hello"}]
    assert tools.ran == ["hello", "inv-1"]


async def test_a_held_activity_keeps_its_arguments_and_can_be_cancelled(rig, tools):
    async with rig.worker(*tools.all):
        kept = await rig.start(flows.Impatient.run)
        await rig.answer()
        assert await kept.result() == {"paid": ["inv-1"]}

        dropped, cancelled = await rig.start(flows.Impatient.run), await rig.steps(Step("pay", ["x", 500]))
        await asyncio.gather(pause_of(dropped), pause_of(cancelled))
        await asyncio.gather(dropped.signal(flows.Impatient.give_up), cancelled.cancel())
        assert await dropped.result() == "gave up"
        with pytest.raises(WorkflowFailureError):
            await cancelled.result()
    assert (await cancelled.describe()).status == WorkflowExecutionStatus.CANCELED
    assert tools.ran == [["inv-1"]]


@pytest.mark.parametrize("tool", ["post", "fetch"])
async def test_a_held_result_stays_out_of_the_history_until_it_is_approved(rig, tools, tool):
    async with rig.worker(*tools.all):
        approved = await rig.steps(Step(tool, ["a salary"]))
        await rig.answer()
        assert await approved.result() == [{"text": "a salary"}]
        rejected = await rig.steps(Step(tool, ["another salary"]))
        await rig.answer(approved=False)
        found = await refusal(rejected)
    assert (found.kind, found.withheld, tools.ran) == ("Blocked", True, ["a salary", "another salary"])
    for handle, appearances in ((approved, 2), (rejected, 0)):  # as the activity's result, and the workflow's
        events = (await handle.fetch_history()).events
        assert sum(b'{"text"' in event.SerializeToString() for event in events) == appearances


async def test_a_held_checkpoint_pauses_a_workflow_whose_worker_has_no_activities(rig, tools):
    async with rig.worker(*tools.all, workflows=[]), rig.worker():
        steps = Step("post", ["a"]), Step("post", ["b"]), Step("policy_gate", ["review"], gate={})
        handle = await rig.steps(*steps, Step("post", ["c"]))
        await pause_of(handle)
        assert (rig.the_run().run.status, tools.ran) == ("paused", ["a", "b"])
        await rig.answer()
        await handle.result()
    assert tools.ran == ["a", "b", "c"]


async def test_an_activity_of_a_paused_run_waits_for_the_checkpoint(rig, tools):
    join = Step("open_run", gate={"run_id": "batch-7"})
    async with rig.worker(*tools.all):
        first = await rig.steps(join, Step("post", ["a"]), Step("post", ["b"]), Step("policy_gate", gate={}))
        await pause_of(first)
        second = await rig.steps(join, Step("post", ["c"]))
        await pause_of(second)
        await rig.answer()
        await asyncio.gather(first.result(), second.result())
    assert tools.ran == ["a", "b", "c"]
    assert await scheduled(second) == ["runlatch.gate", "post", "runlatch.wait", "post"]


async def test_facts_survive_a_workflow_retry_continue_as_new_and_a_child(rig, tools):
    async with rig.worker(*tools.all):
        retries = RetryPolicy(timedelta(milliseconds=10), maximum_attempts=2)
        handle = await rig.start(flows.Family.run, False, retry_policy=retries)
        request = await rig.request()
        assert (request.principal, *request.evaluated.values()) == ("carol", 120)
        assert len(tools.ran) == 3
        await rig.answer()
        await handle.result()
    assert rig.the_run().facts["tools"]["pay"]["calls"] == 4


async def test_a_workflow_without_the_plugin_is_guarded_and_retries_a_hold(rig, tools, monkeypatch):
    monkeypatch.setattr(
        "runlatch.integrations.temporal.activities.RETRY_A_HOLD_AFTER", timedelta(seconds=0.1)
    )
    async with rig.worker(*tools.all, workflows=[]), rig.worker(plugins=[]):
        handle = await rig.steps(Step("pay", ["inv-1", 60]), Step("pay", ["inv-2", 60]))
        await rig.request()
        assert tools.ran == ["inv-1"]
        await rig.answer()
        await handle.result()
    assert tools.ran == ["inv-1", "inv-2"]


async def test_a_pause_ends_on_an_answer_that_a_server_took(rig):
    tools = Tools()
    with serving(rig.folder, CONFIG) as server, server.engine() as engine:
        rig.guard = Guard(engine)
        plugin = RunlatchPlugin(server.guard("payments"))
        async with rig.worker(tools.pay, plugin=plugin):
            handle = await rig.steps(Step("pay", ["inv-1", 500]))
            await pause_of(handle)
            await rig.answer()
            assert await handle.result() == [{"paid": "inv-1"}]
        assert rig.the_run().run.agent == "payments"


class Hiding(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"hex"}, data=hexlify(p.SerializeToString())) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(unhexlify(payload.data)) for payload in payloads]


async def test_under_a_codec_no_payload_is_in_the_clear(rig, tools):
    converter = replace(pydantic_data_converter, payload_codec=Hiding())
    rig.client = Client(**{**rig.client.config(), "data_converter": converter})
    async with rig.worker(*tools.all):
        opening = Step("open_run", gate={"prompt": "private"})
        handle = await rig.steps(opening, Step("pay", ["private", 777]), Step("pay", ["private", 77777]))
        await rig.answer()
        assert (await refusal(handle)).kind == "Blocked"
    history = b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)
    assert b"Never above 1000." in history and b"private" not in history and b"77,777" not in history


async def test_a_pause_whose_request_its_worker_cannot_find_backs_off(rig, tools):
    (rig.folder / "other").mkdir()
    with make_guard(rig.folder / "other", CONFIG) as other:
        async with rig.worker(*tools.all, workflows=[]), rig.worker(plugin=RunlatchPlugin(other)):
            handle = await rig.steps(Step("pay", ["inv-1", 500]))
            await rig.answer()
            assert await handle.result() == [{"paid": "inv-1"}]
    _, pause, again, *_ = (
        event.event_time.ToDatetime()
        for event in (await handle.fetch_history()).events
        if event.HasField("activity_task_scheduled_event_attributes")
    )
    assert again - pause >= timedelta(seconds=1)
