"""Workflows for the tests. They run in Temporal's sandbox."""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from runlatch.integrations import temporal as runlatch

MINUTE = timedelta(minutes=1)


@dataclass
class Step:
    """An activity, or with `gate` one of the plugin's functions."""

    name: str
    arguments: list[Any] = field(default_factory=list)
    gate: dict[str, Any] | None = None
    local: bool = False
    timeout: float = 60
    attempts: int = 0
    options: dict[str, Any] = field(default_factory=dict)

    async def take(self):
        with runlatch.call_options(**self.options):
            if self.gate is not None:
                return await getattr(runlatch, self.name)(*self.arguments, **self.gate)
            execute = workflow.execute_local_activity if self.local else workflow.execute_activity
            return await execute(
                self.name,
                args=self.arguments,
                start_to_close_timeout=timedelta(seconds=self.timeout),
                retry_policy=RetryPolicy(timedelta(milliseconds=20), maximum_attempts=self.attempts),
                # A local activity's back-off then goes through a timer, which changes its id.
                **({"local_retry_threshold": timedelta(milliseconds=1)} if self.local else {}),
            )


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, steps: list[Step]) -> list[Any]:
        return [await step.take() for step in steps]


@workflow.defn
class Together:
    @workflow.run
    async def run(self, steps: list[Step]) -> list[Any]:
        return await asyncio.gather(*(step.take() for step in steps))


@workflow.defn
class Family:
    """Pays once in each of: its first attempt, its retry, its continuation, and a child of that."""

    @workflow.run
    async def run(self, continued: bool) -> None:
        if not continued:
            await runlatch.open_run(principal="carol")
        await Step("pay", [f"inv-{continued}-{workflow.info().attempt}", 30]).take()
        if continued:
            await workflow.execute_child_workflow(Steps.run, [Step("pay", ["inv-child", 30])])
        elif workflow.info().attempt == 1:
            raise ApplicationError("The first attempt fails.")
        else:
            workflow.continue_as_new(True)


@workflow.defn
class Impatient:
    """Changes the arguments of a held activity, and gives up on it at a signal."""

    def __init__(self) -> None:
        self.gave_up = asyncio.Event()

    @workflow.signal
    def give_up(self) -> None:
        self.gave_up.set()

    @workflow.run
    async def run(self) -> Any:
        invoices = ["inv-1"]
        paying = workflow.start_activity("pay", args=[invoices, 500], start_to_close_timeout=MINUTE)
        invoices.append("inv-2")
        await workflow.wait([paying, asyncio.create_task(self.gave_up.wait())], return_when="FIRST_COMPLETED")
        paying.cancel()
        try:
            return await paying
        except (asyncio.CancelledError, ActivityError):
            return "gave up"


@workflow.defn
class Racing:
    """The order of its last activities depends on how many turns of the loop a handle takes."""

    @workflow.run
    async def run(self, other_queue: str) -> None:
        async def after_activity():
            await workflow.execute_activity("first", task_queue=other_queue, start_to_close_timeout=MINUTE)
            await workflow.execute_activity("after_activity", start_to_close_timeout=MINUTE)

        async def after_child(turns):
            await child
            for _ in range(turns):
                await asyncio.sleep(0)
            await workflow.execute_activity(f"after_{turns}", start_to_close_timeout=MINUTE)

        child = await workflow.start_child_workflow(Steps.run, [], task_queue=other_queue)
        await asyncio.gather(after_activity(), *map(after_child, range(6)))


ALL = [Steps, Together, Family, Impatient]
