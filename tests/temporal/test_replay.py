"""Histories replay across the plugin's adoption. `RECORD_HISTORY=1` writes the fixture anew."""

import json
import os
from pathlib import Path

import pytest
from temporalio import activity
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from runlatch.integrations.temporal import RunlatchPlugin
from tests.support import make_guard
from tests.temporal import flows
from tests.temporal.flows import Step
from tests.temporal.rigs import scheduled, until

pytestmark = pytest.mark.anyio

FIXTURE = Path(__file__).parent / "held_payment.json"
CONFIG = """
tools: {pay: {arguments: [invoice, amount]}}
rules: [{id: large, when: action.arguments.amount > 100, decision: require_approval}]
"""


@activity.defn
async def pay(invoice: str, amount: int) -> str:
    return invoice


async def replay(history, *plugins):
    await Replayer(workflows=[*flows.ALL, flows.Racing], plugins=plugins).replay_workflow(history)


async def test_a_history_with_no_hold_replays_with_the_plugin_and_without(rig):
    rig.load(CONFIG)
    async with rig.worker(pay):
        handle = await rig.steps(Step("pay", ["inv-1", 5]), Step("pay", ["inv-2", 5], local=True))
        await handle.result()
    history = await handle.fetch_history()
    await replay(history, rig.plugin())
    await replay(history)


async def test_a_race_that_was_recorded_without_the_plugin_replays_with_it(rig):
    rig.load(CONFIG)
    other = f"{rig.queue}-other"

    @activity.defn
    async def first() -> None: ...

    async def has_scheduled(count):
        return len(await scheduled(handle)) == count

    async def first_has_ended():
        return not (await handle.describe()).raw_description.pending_activities

    async def child_has_ended():
        return not (await handle.describe()).raw_description.pending_children

    async with rig.worker(workflows=[flows.Racing], plugins=[]):
        handle = await rig.start(flows.Racing.run, other)
        await until(lambda: has_scheduled(1))
    # With no workflow worker, the activity's result and the child's arrive in one workflow task.
    async with rig.worker(first, workflows=[], plugins=[], task_queue=other):
        await until(first_has_ended)
    async with rig.worker(plugins=[], task_queue=other):
        await until(child_has_ended)
    async with rig.worker(workflows=[flows.Racing], plugins=[]):
        await until(lambda: has_scheduled(8))
    assert (await scheduled(handle))[-1] != "after_activity"  # so one turn more would show
    await replay(await handle.fetch_history(), rig.plugin())


async def test_a_history_with_a_pause_and_gates_replays(rig):
    rig.load(CONFIG)
    async with rig.worker(pay, identity="test"):
        handle = await rig.steps(
            Step("open_run", gate={"prompt": "Pay both.", "principal": "carol"}),
            Step("pay", ["inv-1", 500]),
            Step("pay", ["inv-2", 5], local=True),
            Step("policy_gate", ["after-payments"], gate={}),
        )
        await rig.answer()
        await handle.result()
    history = await handle.fetch_history()
    await replay(history, rig.plugin())
    if os.environ.get("RECORD_HISTORY"):
        without_traces = json.loads(
            history.to_json(), object_hook=lambda data: {k: v for k, v in data.items() if k != "stackTrace"}
        )
        FIXTURE.write_text(json.dumps(without_traces, indent=1) + "\n")


async def test_the_kept_history_replays_and_needs_the_plugin(tmp_path):
    history = WorkflowHistory.from_json("kept", FIXTURE.read_text())
    with make_guard(tmp_path, CONFIG) as guard:
        await replay(history, RunlatchPlugin(guard))
    with pytest.raises(RuntimeError, match="needs a RunlatchPlugin"):
        await replay(history)
