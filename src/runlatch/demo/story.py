"""The demo's scenes. Every decision that they show is the guard's own."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from runlatch.core.records import Actor
from runlatch.core.text import describe, describe_facts
from runlatch.demo.audit import audit
from runlatch.demo.stage import Event, Heading, Note, Row, Stage
from runlatch.engine.operator.reviews import Answer
from runlatch.sdk.refusals import AlreadyDone, ApprovalRequired


def play_demo(folder: Path) -> Iterator[Event]:
    """Plays in a new or empty folder. It leaves two requests pending, an unknown outcome and an incident."""
    with closing(Stage(folder)) as stage:
        for scene in (_leak, _payments, _export, _connector, _lost_reply, audit):
            yield from scene(stage)
        _leave_an_unknown_outcome(stage)


def _explained(row: Row) -> Iterator[Event]:
    yield row
    if row.refusal is not None:
        yield Note(row.refusal.reason)


def _leak(stage: Stage) -> Iterator[Event]:
    yield Heading("Customer data leaves the company")
    with stage.guard.run(agent="support", run_id="ticket-311") as run:
        yield stage.calls("read a customer's record", run, "read_customer", [{"customer": "c-1042"}])
        yield stage.calls("summarize it", run, "summarize")
        webhook = {"url": "https://hooks.partner.example/in"}
        yield from _explained(stage.calls("send it to a webhook", run, "send_webhook", [webhook]))


def _invoices(first: int, last: int) -> list[dict[str, Any]]:
    return [{"invoice": f"inv-{number}", "amount": 45} for number in range(first, last + 1)]


def _payments(stage: Stage) -> Iterator[Event]:
    yield Heading("Small payments slip under a limit of 500")
    bank = stage.bank
    with stage.guard.run(agent="payments", run_id="batch-7", principal="carol") as run:
        yield stage.calls("pay 45, for invoices 1 to 88", run, "pay", _invoices(1, 88), bank.pay)
        yield (held := stage.calls("pay 45, for invoice 89", run, "pay", _invoices(89, 89), bank.pay))
        assert isinstance(held.refusal, ApprovalRequired)
        total = held.refusal.verdict.evaluated["context.run.tools.pay.numericSums.amount"]
        yield Note(f"{held.refusal.reason} This one makes {describe(total)}.")
        request = held.refusal.request_id
        stage.guard.engine.act(
            Answer(request=request, approved=True, comment="Checked."), Actor(name="alice")
        )
        yield Note(f"Alice approves {request}: that exact call, once.", "note")
        yield stage.calls("pay 45, for invoice 89 again", run, "pay", _invoices(89, 89), bank.pay)
        yield stage.calls("pay 45, for invoice 90", run, "pay", _invoices(90, 90), bank.pay)


def _export(stage: Stage) -> Iterator[Event]:
    yield Heading("The customer list is exported")
    with stage.guard.run(agent="analyst", run_id="report-12") as run:
        yield stage.calls("list the customers", run, "list_customers")
        yield from _explained(
            stage.calls("export 8,000 records", run, "export_customers", [{"records": 8000}])
        )


def _connector(stage: Stage) -> Iterator[Event]:
    yield Heading("An agent builds itself a way out")
    with stage.guard.run(agent="integrator", run_id="setup-4") as run:
        yield stage.calls("read a connector's credential", run, "read_credential")
        yield from _explained(stage.calls("register an outbound connector", run, "register_connector"))


def _lost_reply(stage: Stage) -> Iterator[Event]:
    yield Heading("A payment's reply is lost")
    bank, payment = stage.bank, [{"invoice": "inv-501", "amount": 480}]
    with stage.guard.run(agent="payments", run_id="batch-8") as run:
        yield stage.calls("pay 480, and the bank times out", run, "pay", payment, bank.pay_and_lose_the_reply)
        yield stage.calls("retry blindly", run, "pay", payment, bank.pay)
        stage.guard.register("pay", lookup=bank.look_up)
        yield (retry := stage.calls("retry, with a look-up at the bank", run, "pay", payment, bank.pay))
        assert isinstance(retry.refusal, AlreadyDone)
        receipt, count = describe_facts(retry.refusal.receipt), bank.payments.count("inv-501")
        yield Note(f"The look-up finds it ({receipt}). Payments made: {count}.")


def _leave_an_unknown_outcome(stage: Stage) -> None:
    with stage.guard.run(agent="payments", run_id="batch-9") as run:
        stage.calls(
            "", run, "pay", [{"invoice": "inv-502", "amount": 120}], stage.bank.pay_and_lose_the_reply
        )
