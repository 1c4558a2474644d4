"""What the plugin adds to an activity, on Temporal's dev server: python benchmarks/temporal_door.py"""

import asyncio
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from timing import load_guard, numbers, p50

from runlatch.integrations.temporal import RunlatchPlugin

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.temporal.dev_server import dev_server

ROUNDS, CALLS = 15, 20


@activity.defn
async def customer_enumeration(query: int) -> dict:
    return {"id": f"cust-{query}", "name": "Ada Lovelace", "orders": 3}


@activity.defn
async def payment_submit(beneficiary_id: str, amount: float, invoice: int) -> dict:
    return {"id": f"pay-{invoice}", "status": "accepted"}


@workflow.defn
class Calls:
    @workflow.run
    async def run(self, tool: str, local: bool, calls: list[list]) -> None:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        for arguments in calls:
            await execute(tool, args=arguments, start_to_close_timeout=timedelta(seconds=30))


ARGUMENTS = {
    "customer_enumeration": lambda: [next(numbers)],
    "payment_submit": lambda: [f"bene-{next(numbers) % 7}", 0.01, next(numbers)],
}


async def milliseconds_each(client, queue, tool, local):
    calls = [ARGUMENTS[tool]() for _ in range(CALLS)]
    start = time.perf_counter()
    await client.execute_workflow(
        Calls.run, args=[tool, local, calls], id=str(next(numbers)), task_queue=queue
    )
    return (time.perf_counter() - start) * 1000 / CALLS


async def main(address, guard):
    client = await Client.connect(address)

    def worker(queue, *plugins):
        return Worker(
            client,
            task_queue=queue,
            workflows=[Calls],
            activities=[customer_enumeration, payment_submit],
            plugins=plugins,
            workflow_runner=UnsandboxedWorkflowRunner(),
        )

    print(f"Milliseconds for each activity: the median of {ROUNDS} workflows of {CALLS}, taking turns.")
    print(f"{'':16}{'bare':>8}{'guarded':>9}{'added':>8}")
    async with worker("bare"), worker("guarded", RunlatchPlugin(guard, agent="payments")):
        for local in (False, True):
            for kind, tool in zip(("read", "write"), ARGUMENTS, strict=True):
                samples = {"bare": [], "guarded": []}
                for _ in range(ROUNDS + 1):
                    for queue, taken in samples.items():
                        taken.append(await milliseconds_each(client, queue, tool, local))
                bare, guarded = (p50(taken[1:]) for taken in samples.values())
                name = f"{'local' if local else 'regular'} {kind}"
                print(f"{name:16}{bare:8.2f}{guarded:9.2f}{guarded - bare:8.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, load_guard(Path(folder)) as guard, dev_server() as address:
        asyncio.run(main(address, guard))
