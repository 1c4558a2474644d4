import asyncio
import dataclasses
import datetime
import decimal
import enum
import inspect
import pickle
import threading
import time
import uuid
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

import runlatch
from runlatch import ApprovalRequired, Blocked, NoRun
from runlatch.engine.operator.reviews import ListRequests
from runlatch.engine.operator.trail import ShowRun
from tests.support import answer, make_guard

CONFIG = """
    tools:
      pay:
        facts: {eur: {path: "lines[].amount", where: {currency: EUR}}}
      tip: {metadata: {run_fact_numeric_keys: [amount]}}
      fetch: {effect: read, metadata: {run_fact_key: fetch}}
    rules:
      - {id: large, when: action.arguments.amount > 100, decision: require_approval}
      - {id: private, when: output matches "PRIVATE", decision: require_approval}
"""


@pytest.fixture
def guard(tmp_path):
    return make_guard(tmp_path, CONFIG)


def total(run, tool="tip", field="amount"):
    return run.facts()["tools"][tool]["numericSums"][field]


def test_every_export_resolves():
    assert all(getattr(runlatch, name) for name in runlatch.__all__)


def test_the_decorator_keeps_the_signature_and_counts_defaults(guard):
    def tip(to: str, amount: float = 5, *, note: str = "") -> str:
        """Tips."""
        return to

    guarded = guard.tool(tip)
    assert (inspect.signature(guarded), guarded.__doc__) == (inspect.signature(tip), "Tips.")
    with guard.run() as run:
        assert [guarded("ann"), guarded("bo", 7), guarded(amount=1, to="cy")] == ["ann", "bo", "cy"]
        with pytest.raises(TypeError):
            guarded("ann", sum=3)
    assert total(run) == 13


def test_a_tool_outside_a_run_does_not_run(guard):
    fetch = guard.tool("fetch")(lambda: pytest.fail("it ran"))
    with guard.run():
        pass
    with pytest.raises(NoRun):
        fetch()


def test_methods_and_ignored_parameters_are_not_arguments(guard):
    class Till:
        @guard.tool(ignore=["client"])
        def tip(self, client, amount):
            return amount

    with guard.run():
        assert Till().tip(threading.Lock(), 3) == 3


class Currency(enum.Enum):
    EUR = "EUR"


@dataclasses.dataclass
class Line:
    amount: Decimal
    currency: Currency


class Model(pydantic.BaseModel):
    amount: Decimal
    currency: str


def test_arguments_as_programs_pass_them(guard):
    lines = (
        Line(Decimal("0.10"), Currency.EUR),
        Model(amount="0.2", currency="eur"),
        {"amount": 9, "currency": "USD"},
    )
    others = [datetime.datetime(2027, 1, 2), uuid.uuid4(), b"\xff", Path("/a"), {3, 1}, {4: 5}]
    with guard.run() as run, decimal.localcontext(prec=1):
        assert run.call("pay", {"lines": lines, "others": others}, dict)["lines"] is lines
    assert total(run, "pay", "eur") == 0.3


def test_an_approval_covers_every_spelling_of_the_same_number(guard):
    run = guard.run()
    with pytest.raises(ApprovalRequired) as held:
        run.call("tip", {"amount": 450, "to": "a"}, pytest.fail)
    answer(guard, held.value.request_id)
    run.call("tip", {"to": "a", "amount": Decimal("450.00")}, dict)
    assert total(run) == 450


def test_a_generator_is_read_inside_the_call_and_judged_whole(guard):
    @guard.tool
    def fetch(last):
        yield from ("a", last)

    with guard.run():
        assert list(fetch("b")) == ["a", "b"]
        with pytest.raises(ApprovalRequired):
            fetch("PRIVATE")


@pytest.mark.parametrize("result", [object(), {(1, 2): 3}, "\ud800", float("nan"), b"\xff"], ids=range(5))
def test_any_result_comes_back_as_it_is(guard, result):
    assert guard.run().call("fetch", {}, lambda: result) is result


def test_a_held_output_is_released_without_running_the_tool_again(guard):
    run = guard.run()
    with pytest.raises(ApprovalRequired) as held:
        run.call("fetch", {}, lambda: {"text": "PRIVATE", "price": 1.5})
    assert held.value.withheld
    assert run.facts()["tools"] == {}
    answer(guard, held.value.request_id)
    released = run.call("fetch", {}, pytest.fail)
    assert repr(released) == repr({"text": "PRIVATE", "price": 1.5})
    assert run.facts()["tools"]["fetch"]["calls"] == 1


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize(("tool", "arguments"), [("tip", {"amount": 500}), ("fetch", {"text": "PRIVATE"})])
def test_wait_goes_on_after_the_answer(guard, approved, tool, arguments):
    def review():
        while not (requests := guard.engine.query(ListRequests())):
            time.sleep(0.01)
        answer(guard, requests[0].id, approved=approved)

    threading.Thread(target=review, daemon=True).start()
    run = guard.run(wait=60)
    if approved:
        assert run.call(tool, arguments, dict) == arguments
    else:
        with pytest.raises(Blocked, match="rejected"):
            run.call(tool, arguments, dict)


def test_wait_gives_up_and_a_refusal_crosses_processes(guard):
    with pytest.raises(ApprovalRequired) as held:
        guard.run(wait=0.05).call("tip", {"amount": 500}, pytest.fail)
    assert pickle.loads(pickle.dumps(held.value)).request_id == held.value.request_id
    assert "action.arguments.amount = 500" in str(held.value)
    assert "runlatch approve" not in held.value.for_agent


def test_a_completed_run_continues_with_its_facts(guard):
    for expected in (1, 2):
        with guard.run(run_id="r") as run:
            run.call("tip", {"amount": 1}, dict)
        assert total(run) == expected
        assert guard.engine.query(ShowRun(run="r")).run.status == "completed"


def test_async_tasks_keep_their_own_runs(guard):
    @guard.tool
    async def tip(amount):
        await asyncio.sleep(0)

    async def agent(amount):
        async with guard.run(agent=f"a{amount}") as run:
            await asyncio.gather(tip(amount), tip(amount + 10))
            await run.acall("tip", {"amount": 0}, dict)
        return total(run)

    async def both():
        return await asyncio.gather(agent(1), agent(2))

    assert asyncio.run(both()) == [12, 14]


def test_an_async_function_in_a_sync_call_counts_nowhere(guard):
    async def tip(amount):
        pytest.fail("it ran")

    run = guard.run()
    with pytest.raises(TypeError, match="acall"):
        run.call("tip", {"amount": 1}, tip)
    run.call("tip", {"amount": 1}, dict)
    assert total(run) == 1
