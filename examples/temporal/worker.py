"""The worker. Its bank is a file with a line for each payment, and takes $BANK_SECONDS to reply."""

import asyncio
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from batch import QUEUE, PayBatch, Payment, Receipt
from temporalio import activity
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from runlatch import Guard
from runlatch.integrations.temporal import RunlatchPlugin

BANK = Path("bank.txt")


@activity.defn
async def pay(payment: Payment) -> Receipt:
    with BANK.open("a") as bank:
        print(payment.invoice, file=bank)
    print(f"paid {payment.invoice}", flush=True)
    await asyncio.sleep(float(os.environ.get("BANK_SECONDS", 0)))
    return Receipt(f"pay-{payment.invoice}")


def look_up(arguments: dict, operation: str):
    is_paid = BANK.exists() and arguments["invoice"] in BANK.read_text().split()
    return ("present", Receipt(f"pay-{arguments['invoice']}")) if is_paid else "absent"


async def main() -> None:
    guard = Guard.load()
    guard.register("pay", lookup=look_up)
    plugin = RunlatchPlugin(guard, agent="payments", lease=timedelta(seconds=2))
    client = await Client.connect(
        **{"target_host": "localhost:7233", **ClientConfig.load_client_connect_config()}
    )
    await Worker(
        client,
        task_queue=QUEUE,
        workflows=[PayBatch],
        activities=[pay],
        plugins=[plugin],
        max_cached_workflows=0,  # or Temporal waits ten seconds for a worker that you have killed
    ).run()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
