import asyncio
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import pytest
from temporalio import activity, worker
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import ApplicationError

from runlatch import NotExecuted, Unavailable, current_operation
from runlatch.core.errors import NotFound
from runlatch.engine.operator.operations import ListUnsettled
from runlatch.engine.protocol import Read, RunRef
from tests.temporal import flows
from tests.temporal.flows import Step
from tests.temporal.rigs import pause_of, refusal, scheduled

pytestmark = pytest.mark.anyio

PAY = Step("pay", ["inv-1"])


def paying(declarations=""):
    return f"tools: {{pay: {{metadata: {{run_fact_key: pay}}, {declarations}}}}}"


def failing(*errors):
    """A `pay` that raises these in turn, and then succeeds. It notes the operation of each try."""
    errors, tries = list(errors), []

    @activity.defn
    def pay(invoice: str) -> dict:
        tries.append(current_operation())
        if errors:
            raise errors.pop(0)
        return {"id": "pay-1"}

    return pay, tries


class LosesFirstReply(worker.Interceptor):
    """Outside the guard, so the guard has recorded a success that Temporal never hears of."""

    def intercept_activity(self, next):
        class Losing(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                result = await super().execute_activity(input)
                if activity.info().attempt == 1:
                    raise ConnectionError
                return result

        return Losing(next)


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_the_attempts_of_an_activity_count_once_and_a_second_activity_counts_again(rig, local):
    rig.load(paying("definite_errors: [Declined]"))
    pay, tries = failing(NotExecuted(), ApplicationError("no", type="Declined"))
    async with rig.worker(pay):
        await (await rig.steps(*[Step("pay", ["inv-1"], local=local)] * 2)).result()
    assert tries[0] == tries[1] == tries[2] != tries[3]
    assert rig.the_run().facts["tools"]["pay"]["calls"] == 2


@pytest.mark.parametrize(("effect", "count"), [("present", 1), ("absent", 2)])
async def test_an_unknown_outcome_waits_for_a_person(rig, effect, count):
    rig.load(paying())
    pay, tries = failing(TimeoutError())
    async with rig.worker(pay):
        handle = await rig.steps(PAY)
        await pause_of(handle)
        assert len(tries) == 1
        [operation] = rig.guard.engine.query(ListUnsettled())
        assert operation.call.deadline - operation.admitted_at == 60_000  # the start-to-close time-out
        with pytest.raises(NotFound):
            rig.guard.engine.read(Read(run=RunRef(id=operation.run), operation=operation.call.operation))
        rig.reconcile(effect)
        if effect == "present":  # with no receipt
            assert (await refusal(handle)).kind == "AlreadyDone"
        else:
            assert await handle.result() == [{"id": "pay-1"}]
    assert (len(tries), rig.the_run().facts["tools"]["pay"]["calls"]) == (count, 1)


async def test_a_look_up_frees_a_retry_after_the_deadline_and_the_attempts_still_run_out(rig):
    rig.load(paying()).register("pay", lookup=lambda *_: "absent")
    pay, tries = failing(*[TimeoutError()] * 5)
    async with rig.worker(pay):
        handle = await rig.steps(Step("pay", ["inv-1"], timeout=2, attempts=2))
        with pytest.raises(WorkflowFailureError) as failed:
            await handle.result()
    assert (failed.value.cause.cause.type, len(tries)) == ("TimeoutError", 2)


@dataclass
class Receipt:
    id: str


@dataclass
class Fuller:
    id: str
    note: str | None = None


class Keyed(TypedDict):
    id: str
    note: NotRequired[str]


def returning(kind):
    tries = []

    @activity.defn
    async def pay(invoice: str) -> kind:
        tries.append(invoice)
        return {"id": "pay-1", "note": "private"}

    return pay, tries


@pytest.mark.parametrize(("kind", "result"), [(Receipt, {"id": "pay-1"}), (None, None)])
async def test_a_write_whose_reply_was_lost_goes_on_where_its_receipt_is_the_result(rig, kind, result):
    rig.load(paying("receipt: [id]"))
    pay, tries = returning(kind)
    async with rig.worker(pay, interceptors=[LosesFirstReply()]):
        assert await (await rig.steps(PAY)).result() == [result]
    assert tries == ["inv-1"]


@pytest.mark.parametrize("kind", [bool, str | None, list, Fuller, Keyed])
async def test_a_lost_result_that_needs_more_than_the_receipt_is_a_failure(rig, kind):
    rig.load(paying("receipt: [id]"))
    pay, tries = returning(kind)
    async with rig.worker(pay, interceptors=[LosesFirstReply()]):
        found = await refusal(await rig.steps(PAY))
    assert (found.kind, found.receipt, tries) == ("AlreadyDone", {"id": "pay-1"}, ["inv-1"])


@pytest.mark.parametrize(("kind", "local"), [(bool, True), (dict, False)])
async def test_a_repeated_identity_with_no_receipt_is_a_failure(rig, kind, local):
    rig.load(paying("identity: [invoice]"))
    tries = []

    @activity.defn
    async def pay(invoice: str) -> kind:
        tries.append(invoice)
        return kind({"paid": True})

    async with rig.worker(pay):
        found = await refusal(await rig.steps(*[Step("pay", ["inv-1"], local=local)] * 2))
    assert (found.kind, tries) == ("AlreadyDone", ["inv-1"])


async def test_a_second_order_for_a_write_found_present_is_not_passed_off_as_done(rig):
    rig.load(paying("receipt: [id]")).register("pay", lookup=lambda *_: ("present", {"id": "pay-1"}))
    pay, tries = failing(TimeoutError())
    async with rig.worker(pay):
        handle = await rig.steps(PAY, PAY)
        found = await refusal(handle)
    assert (found.kind, found.receipt, len(tries)) == ("AlreadyDone", {"id": "pay-1"}, 1)
    assert await scheduled(handle) == ["pay", "pay"]
    failure = (await handle.fetch_history()).events[-1].workflow_execution_failed_event_attributes.failure
    assert "already done" in failure.cause.message and "pay-1" not in failure.cause.message


async def test_a_blocked_result_whose_failure_was_lost_stays_blocked(rig):
    rig.load(
        "tools: {pay: {receipt: [id]}}\nrules: [{id: r, when: 'output.id == \"pay-1\"', decision: block}]"
    )
    pay, tries = failing()

    class LosesFirstFailure(worker.Interceptor):
        def intercept_activity(self, next):
            class Losing(worker.ActivityInboundInterceptor):
                async def execute_activity(self, input):
                    try:
                        return await super().execute_activity(input)
                    except ApplicationError as error:
                        raise (ConnectionError() if activity.info().attempt == 1 else error) from None

            return Losing(next)

    async with rig.worker(pay, interceptors=[LosesFirstFailure()]):
        found = await refusal(await rig.steps(PAY))
    assert (found.kind, found.withheld, found.attempt, len(tries)) == ("Blocked", True, 2, 1)


async def test_two_equal_writes_at_once_take_turns(rig):
    rig.load(paying())
    tries, go = [], asyncio.Event()

    @activity.defn
    async def pay(invoice: str) -> int:
        tries.append(invoice)
        await go.wait()
        return len(tries)

    async with rig.worker(pay):
        handle = await rig.start(flows.Together.run, [PAY, PAY])
        await pause_of(handle)
        go.set()
        assert sorted(await handle.result()) == [1, 2]


@dataclass(frozen=True)
class Order:
    invoice: str
    key: str = ""


async def test_an_idempotent_retry_gets_the_first_key_in_its_dataclass(rig):
    rig.load(paying("retry: idempotent, idempotency_argument: key"))
    keys = []

    @activity.defn
    async def pay(order: Order) -> str:
        keys.append(order.key)
        return "the destination's first result"

    async with rig.worker(pay, interceptors=[LosesFirstReply()]):
        handle = await rig.steps(Step("pay", [{"invoice": "inv-1"}]))
        assert await handle.result() == ["the destination's first result"]
    assert keys[0].startswith("op_") and keys == [keys[0]] * 2
    assert rig.the_run().facts["tools"]["pay"]["calls"] == 1


async def test_an_unavailable_store_is_retried_and_nothing_runs_meanwhile(rig, monkeypatch):
    engine = rig.load(paying()).engine
    pay, tries = failing()
    admit, outages = engine.admit, []

    def unreliable(message):
        if len(outages) < 2:
            outages.append(list(tries))
            raise Unavailable("The store is locked.")
        return admit(message)

    monkeypatch.setattr(engine, "admit", unreliable)
    async with rig.worker(pay):
        assert await (await rig.steps(PAY)).result() == [{"id": "pay-1"}]
    assert (outages, len(tries)) == ([[], []], 1)
