"""The configuration of these tests, and the runs that they look at."""

from contextlib import suppress

import pytest

from runlatch import ApprovalRequired, Refused

MARKUP = "<img src=x onerror=alert(1)>"
CONFIG = f"""
approvers:
  payers: [alice, bob]
tools:
  pay: {{metadata: {{run_fact_arg_keys: [invoice], run_fact_numeric_keys: [amount]}}}}
  read_mail: {{effect: read}}
  send_mail: {{targets: [to]}}
  "{MARKUP}": {{arguments: [note]}}
sequences:
  read_then_pay: {{steps: [read_mail, pay]}}
rules:
  - {{id: noted, when: action.arguments.note != null, decision: require_approval, reason: "{MARKUP}"}}
  - {{id: in-order, when: sequences.read_then_pay.matched, decision: warn}}
  - {{id: trial, when: action.arguments.amount == 77, decision: block, mode: shadow}}
chains:
  - {{template: budget, id: cap, tool: pay, field: amount, max_total: 1000, approvers: payers}}
"""


def pay(run, amount, invoice, tool=lambda **_: "paid"):
    return run.call("pay", {"amount": amount, "invoice": invoice}, tool)


def held(call):
    with pytest.raises(ApprovalRequired) as refusal:
        call()
    return refusal.value.request_id


def held_payment(guard, name, **options):
    """Pays 600, and returns the request for 500 more."""
    with guard.run(agent=name, run_id=name, **options) as run:
        pay(run, 600, "first")
        return held(lambda: pay(run, 500, "second"))


def lose_a_reply(run):
    def lost(**_):
        raise TimeoutError

    with suppress(Refused, TimeoutError):
        pay(run, 5, "lost", lost)
