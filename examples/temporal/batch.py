"""The workflow: it pays each invoice, and knows nothing of holds or retries."""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow

from runlatch.integrations.temporal import close_run, open_run, policy_gate

QUEUE = "payments"


@dataclass
class Payment:
    invoice: str
    amount: int


@dataclass
class Receipt:
    id: str


@workflow.defn
class PayBatch:
    @workflow.run
    async def run(self, user: str, payments: list[Payment]) -> list[Receipt]:
        await open_run(principal=user, prompt="Pay this week's invoices.")
        receipts = [
            await workflow.execute_activity(
                "pay", payment, result_type=Receipt, start_to_close_timeout=timedelta(seconds=3)
            )
            for payment in payments
        ]
        await policy_gate("after-payments")
        await close_run()
        return receipts
