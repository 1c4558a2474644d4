import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest

from runlatch import AlreadyDone, Blocked, NotExecuted, OutcomeUnknown, credentials, current_operation
from runlatch.core.errors import Denied, NotFound
from runlatch.core.text import moment
from tests.ledger.rows import entries, incidents, reconcile

CONFIG = """
tools:
  plain:
    deadline: 1m
    receipt: [id]
    definite_errors: [PermissionError]
    metadata: {run_fact_key: plain, run_fact_numeric_keys: [amount]}
  named: {identity: [invoice], deadline: 1m, receipt: [id]}
  keyed: {retry: idempotent, idempotency_argument: key, idempotent_for: 1h, deadline: 1m}
  safe: {retry: safe}
  verified:
    ledger:
      {audience: bank, scopes: [pay], resource: "i/{invoice}", max_changes: 1, reversible: false,
       rollback_owner: treasury, evidence: {location: /payments, within: 10m}}
"""
ORDER = {"invoice": "inv-1", "amount": 45}
PROVIDER = credentials.reference(
    "vault://pay",
    subject="agent",
    task="t",
    issuer="id",
    audience="bank",
    environment="prod",
    expires_at=moment(4 * 10**12),
    shared=False,
    revocation="/revoke",
    scopes=["pay"],
)


def paid(**_):
    return {"id": "pay-1", "note": "not declared"}


def raising(error):
    def tool(**_):
        raise error

    return tool


@pytest.fixture
def guard(guard_of, clock):
    guard = guard_of(CONFIG, clock)
    guard.register("verified", credential=PROVIDER)
    return guard


@pytest.fixture
def call(guard):
    def in_a_new_run(tool, function=paid, order=ORDER, agent="agent", **options):
        return guard.run(agent=agent).call(tool, order, function, **options)

    return in_a_new_run


@pytest.fixture
def lose(guard, call):
    def time_out(tool, **options):
        with pytest.raises(TimeoutError):
            call(tool, raising(TimeoutError()), **options)
        return entries(guard)[0].operation

    return time_out


def test_an_unknown_write_refuses_its_twin_however_it_is_spelt(call, lose, clock):
    operation = lose("plain")
    clock.advance(30 * 86_400)
    for amount, name in ((45, None), (45.0, "new"), (Decimal("45.00"), "newer")):
        with pytest.raises(OutcomeUnknown) as raised:
            call("plain", order={"amount": amount, "invoice": "inv-1"}, operation_id=name)
        assert raised.value.operation_id == operation
    call("plain", order={**ORDER, "invoice": "inv-2"})
    call("plain", agent="another")


@pytest.mark.parametrize(
    ("tool", "error"), [("plain", NotExecuted()), ("plain", PermissionError()), ("safe", TimeoutError())]
)
def test_some_failures_need_no_reconciling(guard, call, tool, error):
    with pytest.raises(type(error)):
        call(tool, raising(error))
    assert entries(guard, outcome="unsettled") == []
    call(tool)


def test_an_identity_holds_across_runs_and_agents_and_gives_the_receipt(call):
    call("named")
    with pytest.raises(AlreadyDone) as raised:
        call("named", agent="another", operation_id="new")
    assert raised.value.receipt == {"id": "pay-1"}
    with pytest.raises(Blocked, match="other arguments"):
        call("named", order={**ORDER, "amount": 46})


def test_present_guards_for_a_day_and_counts_as_done(guard, call, clock):
    run = guard.run()
    with pytest.raises(TimeoutError):
        run.call("plain", ORDER, raising(TimeoutError()))
    assert reconcile(guard, entries(guard)[0].operation, "present") == "present"
    assert run.facts()["tools"]["plain"]["calls"] == 1
    clock.advance(86_399)
    with pytest.raises(AlreadyDone):
        call("plain")
    clock.advance(1)
    call("plain")


@pytest.mark.parametrize("effect", ["partial", "unknown"])
def test_partial_and_unknown_stay_refused_until_a_person_settles_them(guard, call, lose, clock, effect):
    operation = lose("keyed")
    guard.register("keyed", lookup=lambda *_: effect)
    clock.advance(3600)
    with pytest.raises(OutcomeUnknown):
        call("keyed")
    assert [entry.outcome for entry in entries(guard, outcome="unsettled")] == [effect]
    reconcile(guard, operation, "absent")
    call("keyed")


def test_absent_counts_only_after_the_deadline(guard, call, lose, clock):
    lose("plain")
    guard.register("plain", lookup=lambda *_: "absent")
    with pytest.raises(OutcomeUnknown):
        call("plain")
    clock.advance(60)
    call("plain")


def test_a_look_up_that_began_before_the_deadline_cannot_find_a_write_absent(guard, call, lose, clock):
    def slow(arguments, operation):
        clock.advance(120)  # the write lands meanwhile
        return "absent"

    lose("plain")
    guard.register("plain", lookup=slow)
    with pytest.raises(OutcomeUnknown):
        call("plain")


@pytest.mark.parametrize(("found", "refusal"), [("absent", OutcomeUnknown), ("present", AlreadyDone)])
def test_a_twin_does_not_run_because_the_first_finished_during_its_look_up(guard, call, found, refusal):
    first = guard.run()
    ticket = first.admit("plain", ORDER)
    guard.register("plain", lookup=lambda *_: first.settle(ticket, paid()) or found)
    with pytest.raises(refusal):
        call("plain")


def test_a_person_cannot_find_absent_what_is_still_in_flight(guard, clock):
    operation = guard.run().admit("plain", ORDER).operation
    with pytest.raises(Denied, match="may still land"):
        reconcile(guard, operation, "absent")
    with pytest.raises(NotFound):
        reconcile(guard, "op_0", "absent")
    clock.advance(60)
    assert reconcile(guard, operation, "absent") == reconcile(guard, operation, "absent") == "absent"


def test_a_late_success_overrides_absent_and_opens_an_incident(guard, call, clock):
    run = guard.run()
    ticket = run.admit("plain", ORDER)
    clock.advance(60)
    reconcile(guard, ticket.operation, "absent")
    run.settle(ticket, paid())
    assert incidents(guard) == ["late_success"]
    with pytest.raises(AlreadyDone):
        call("plain")


def test_an_idempotent_retry_is_handed_its_first_key_until_that_expires(call, lose, clock):
    keys = []

    def time_out(key, **_):
        keys.extend((key, current_operation()))
        raise TimeoutError

    for _ in range(3):
        with pytest.raises(TimeoutError):
            call("keyed", time_out, {**ORDER, "key": f"the model's own {len(keys)}"})
        clock.advance(1200)
    assert len(set(keys)) == 1
    with pytest.raises(OutcomeUnknown):
        call("keyed")


def test_a_retry_that_was_not_executed_does_not_clear_the_first_doubt(guard, call, lose):
    operation = lose("keyed")
    with pytest.raises(NotExecuted):
        call("keyed", raising(NotExecuted()))
    assert call("keyed", lambda key, **_: key) == operation


def test_a_lost_retry_is_not_paid_again_when_the_first_try_lands_late(guard, call, clock):
    first, second = guard.run(), guard.run()
    slow = first.admit("keyed", ORDER)
    clock.advance(60)
    retry = second.admit("keyed", ORDER)
    first.settle(slow, paid())
    second.settle(retry, error=TimeoutError())
    with pytest.raises(AlreadyDone):
        call("keyed")


def test_an_overdue_read_back_opens_an_incident_and_still_guards(guard, call, clock):
    guard.register("verified", lookup=lambda *_: 1 / 0)
    call("verified")
    assert [(entry.read_back, entry.disposition) for entry in entries(guard)] == [("pending", "proceed")]
    clock.advance(600)
    for _ in ("before the sweep", "after it"):
        [entry] = entries(guard, disposition="verify_effect")
        assert entry.read_back == "overdue"
        assert incidents(guard) == ["read_back_overdue"]
    with pytest.raises(AlreadyDone):
        call("verified")
    reconcile(guard, entry.operation, "present")
    assert entries(guard, disposition="verify_effect") == []
    with pytest.raises(AlreadyDone):
        call("verified")


def test_a_retry_does_the_read_back_that_its_first_try_missed(guard, call, clock):
    guard.register("verified", lookup=lambda *_: "unknown")
    call("verified")
    guard.register("verified", lookup=lambda *_: "present")
    for _ in range(2):
        with pytest.raises(AlreadyDone):
            call("verified")
    clock.advance(600)
    assert incidents(guard) == []


def test_a_withheld_write_is_done_and_gives_no_receipt(guard_of, clock):
    rule = "rules: [{id: hide, when: \"output.id == 'pay-1'\", decision: block}]"
    strict = guard_of(CONFIG.replace("  verified:\n", "  verified:\n    receipt: [id]\n") + rule, clock)
    strict.register("verified", credential=PROVIDER, lookup=lambda *_: ("present", paid()))
    with pytest.raises(Blocked):
        strict.run().call("verified", ORDER, paid)
    with pytest.raises(AlreadyDone) as raised:
        strict.run().call("verified", ORDER, paid)
    assert raised.value.receipt == {}


def test_a_write_that_was_delivered_may_be_ordered_again(guard, call):
    guard.register("verified", lookup=lambda *_: "present")
    for tool in ("plain", "verified", "keyed") * 2:
        assert call(tool) == paid()


class CancelledAt:
    """Awaits a coroutine, and cancels its task as it reaches its n-th await."""

    def __init__(self, coroutine, number):
        self.steps, self.left = coroutine.__await__(), number

    def __await__(self):
        resume, value = self.steps.send, None
        while True:
            try:
                awaited = resume(value)
            except StopIteration as done:
                return done.value
            self.left -= 1
            if self.left == 0:
                asyncio.current_task().cancel()
            try:
                resume, value = self.steps.send, (yield awaited)
            except asyncio.CancelledError as error:
                resume, value = self.steps.throw, error


@pytest.mark.parametrize("retrying", [False, True])
@pytest.mark.parametrize("tool", ["plain", "named", "keyed", "verified"])
def test_cancelled_at_any_await_a_write_happens_once(guard, clock, tool, retrying):
    made = {}

    async def pay(invoice, amount, key=None):
        await asyncio.sleep(0)
        made[key or len(made)] = (invoice, current_operation())
        await asyncio.sleep(0)
        return paid()

    async def look_up(arguments, operation):
        await asyncio.sleep(0)
        return "present" if (arguments["invoice"], operation) in made.values() else "absent"

    async def cancelled(order, number):
        try:
            await CancelledAt(guard.run().acall(tool, order, pay), number)
        except asyncio.CancelledError:
            return True
        return False

    guard.register(tool, lookup=look_up)
    for number in range(1, 30):
        order = {**ORDER, "invoice": f"inv-{number}"}
        if retrying:
            guard.run().admit(tool, order)
            clock.advance(300)
        was_cancelled = asyncio.run(cancelled(order, number))
        assert entries(guard, outcome="in_flight") == []
        if was_cancelled:
            clock.advance(300)
            with suppress(AlreadyDone):
                asyncio.run(guard.run().acall(tool, order, pay))
        assert [invoice for invoice, _ in made.values()].count(order["invoice"]) == 1
        assert entries(guard, outcome="unsettled") == []
        if not was_cancelled and number > 8:
            break
    assert sum(entry.outcome in ("present", "absent", "retried") for entry in entries(guard)) >= 2
