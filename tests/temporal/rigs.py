"""A guard, a worker on a queue of its own, and an operator."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowFailureError
from temporalio.worker import Worker

from runlatch.core.records import Actor
from runlatch.engine.operator.operations import ListUnsettled, Reconcile
from runlatch.engine.operator.reviews import ListRequests
from runlatch.engine.operator.trail import ListRuns, ShowRun
from runlatch.integrations.temporal import RunlatchPlugin, refusal_of
from tests.support import answer, make_guard
from tests.temporal import flows


async def until(condition):
    """The first true value of a sync or async function."""
    deadline = time.monotonic() + 60
    while not (value := await found if asyncio.iscoroutine(found := condition()) else found):
        assert time.monotonic() < deadline, "It did not happen."
        await asyncio.sleep(0.03)
    return value


async def pause_of(handle, attempt=1):
    """Waits until a worker watches the workflow's pause."""

    async def watched():
        pending = (await handle.describe()).raw_description.pending_activities
        return [
            each
            for each in pending
            if each.activity_type.name == "runlatch.wait"
            and each.attempt >= attempt
            and each.HasField("last_started_time")
        ]

    return (await until(watched))[0]


async def scheduled(handle):
    """The names of the activities in a history."""
    return [
        event.activity_task_scheduled_event_attributes.activity_type.name
        for event in (await handle.fetch_history()).events
        if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED
    ]


async def refusal(handle):
    """The refusal that failed a workflow."""
    with pytest.raises(WorkflowFailureError) as failed:
        await handle.result()
    return refusal_of(failed.value.cause)


class Rig:
    def __init__(self, client, folder):
        self.client, self.folder, self.queue = client, folder, uuid.uuid4().hex
        self.guard, self.threads = None, ThreadPoolExecutor(4)

    def load(self, text):
        self.guard = make_guard(self.folder, text)
        return self.guard

    def plugin(self, **options):
        return RunlatchPlugin(self.guard, **{"agent": "payments", "lease": timedelta(seconds=30), **options})

    def worker(self, *activities, plugin=None, **options):
        settings = {
            "workflows": flows.ALL,
            "plugins": [plugin or self.plugin()],
            "activity_executor": self.threads,
            "max_concurrent_activities": 4,
            "max_cached_workflows": 0,  # so every step of every test replays its history
            "task_queue": self.queue,
            "build_id": "test",
        }
        return Worker(self.client, activities=activities, **settings | options)

    async def start(self, flow, *arguments, **options):
        return await self.client.start_workflow(
            flow, args=arguments, id=uuid.uuid4().hex, task_queue=self.queue, **options
        )

    async def steps(self, *steps, **options):
        return await self.start(flows.Steps.run, list(steps), **options)

    async def request(self):
        return (await until(lambda: self.guard.engine.query(ListRequests(status="pending"))))[0]

    async def answer(self, **options):
        answer(self.guard, (await self.request()).id, **options)

    def reconcile(self, effect):
        [operation] = self.guard.engine.query(ListUnsettled())
        self.guard.engine.act(Reconcile(operation=operation.call.operation, effect=effect), Actor(name="bob"))

    def the_run(self):
        [run] = self.guard.engine.query(ListRuns())
        return self.guard.engine.query(ShowRun(run=run.id))

    def close(self):
        self.threads.shutdown()
        if self.guard is not None:
            self.guard.close()
