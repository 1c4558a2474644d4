"""`settle`: how a try ended, the `tool_result` gate, and what look-ups and people find."""

from __future__ import annotations  # the closures below are made for each call

from collections.abc import Callable
from typing import Any

from runlatch.core.errors import Denied, NotFound
from runlatch.core.lifecycle import HAPPENED, TRANSITIONS, Event
from runlatch.core.observe import Observer
from runlatch.core.operations import FOUND, Operation, conclude, event_of
from runlatch.core.projection import receipt_of
from runlatch.core.records import Actor, Call, Outcome
from runlatch.core.rulebook import millis
from runlatch.core.state import RunState
from runlatch.engine.gates import enter, judge, read_verdict, refusal, result_marks
from runlatch.engine.protocol import Settle, Verdict
from runlatch.engine.step import NOTHING, Needs, Step, read_operation
from runlatch.engine.tenant import Tenant

LOOK_UP = Actor(name="look-up")


def _needs(tenant: Tenant, state: RunState, call: Call, read: list[Any]) -> Needs:
    rows = tenant.rows_for(state.agent, state.principal, call, read) if tenant.catalog.names else None
    if not call.tracked:
        return Needs(call.tool, rows=rows, plain=call.effect == "read")
    return Needs(call.tool, call.digest if call.effect == "write" else "", False, call.operation, rows)


def settle(tenant: Tenant, observer: Observer, message: Settle) -> Verdict:
    program, run, report = tenant.program, message.run, message.report
    tool, plan = (
        program.tools.get(message.tool, program.undeclared),
        program.plan("tool_result", message.tool),
    )
    has_output = report == "success" or (report in ("error", "not_executed") and message.result is not None)
    seen = observer.result(message.tool, None if report == "unknown" else message.result)
    name = None if message.operation_id is None else observer.digest(run.id, message.operation_id)[:24]

    def ticket_in(state: RunState) -> int | None:
        ticket = message.ticket
        if ticket is None and name is not None:
            ticket = next(
                (n for n, flight in reversed(state.flights.items()) if flight.call.name == name), None
            )
        flight = state.flights.get(ticket or 0)
        return ticket if flight is not None and flight.call.tool == message.tool else None

    def needs(state: RunState) -> Needs:
        ticket = ticket_in(state)
        return NOTHING if ticket is None else _needs(tenant, state, state.flights[ticket].call, plan.series)

    def work(step: Step) -> Verdict:
        if step.state.seq and (refused := enter(step, run)) is not None:
            return refused
        if (ticket := ticket_in(step.state)) is None:
            return refusal(
                "not_in_flight", "This call is not in flight: it was settled, or its request ended."
            )
        call, verdict = step.state.flights[ticket].call, Verdict()
        if has_output and (plan.sections or seen.faults or step.suspension is not None):
            seen.call, seen.ticket, seen.step, seen.error = call, ticket, message.step, report != "success"
            observer.read_result(seen, call, message.arguments)
            verdict = judge(step, plan, seen)
        definite = not tool.definite_errors.isdisjoint(message.error_types)
        passed = verdict.passed
        event = event_of(call, report, released=passed, definite=definite)
        operation = step.operation
        if operation is None:
            outcome = Outcome(operation=call.operation, event=event, status=TRANSITIONS[event]["in_flight"])
        else:
            evidence = tool.spec.ledger and tool.spec.ledger.evidence
            outcome, operation = conclude(
                operation,
                event,
                step.now,
                latest_try=(operation.run, operation.ticket) == (run.id, ticket),
                read_back=millis(evidence.within) if evidence else None,
            )
            if tool.spec.receipt and event in ("succeeded", "abandoned"):
                outcome.receipt = operation.receipt = receipt_of(tool, seen.payload)
            verdict.read_back = operation.read_back_by is not None
            step.save(operation)
        outcome.ticket, outcome.held = ticket, verdict.decision == "require_approval"
        step.append(outcome, result_marks(call, ticket, seen) if has_output and passed else None)
        verdict.operation = call.operation
        return verdict

    verdict = tenant.step(run.id, work, needs, agent=run.agent, attempt=message.attempt, reply=read_verdict)
    if report == "abandoned" and message.operation and not verdict.passed:
        # It left during the settlement, or before it.
        return _by_agent(tenant, message, lambda operation, now: "abandoned", seen.payload)
    return verdict


def look_up(tenant: Tenant, observer: Observer, message: Settle) -> Verdict:
    """Takes what a look-up saw. Before the deadline a write may still land, so only `present` counts.

    The look-up must have begun after the deadline: a slow one reports what was true when it asked.
    """
    found, began = message.found, message.refused_at
    assert found is not None

    def event(operation: Operation, now: int) -> Event | None:
        if operation.status in HAPPENED and began is None:
            if operation.read_back_by is None or found == "unknown":  # that one is left to become overdue
                return None
            return "confirmed" if found == "present" else FOUND[found]
        if operation.unread and found == "present":  # a retry does the read-back that its first try missed
            return "found_present"
        is_news = TRANSITIONS[FOUND[found]].get(operation.status, operation.status) != operation.status
        is_final = found == "present" or min(now, began or now) >= operation.call.deadline
        return FOUND[found] if is_news and is_final else None

    return _by_agent(tenant, message, event, observer.result(message.tool, message.result).payload)


def _by_agent(
    tenant: Tenant, message: Settle, event: Callable[[Operation, int], Event | None], result: Any = None
) -> Verdict:
    def checked(operation: Operation, now: int) -> Event | None:
        if operation.agent != message.run.agent or operation.call.tool != message.tool:
            raise Denied
        return event(operation, now)

    try:
        actor = LOOK_UP if message.found else None
        operation = move_operation(tenant, message.operation or "", checked, actor, result)
    except (NotFound, Denied):
        return refusal("foreign_operation", "This agent has no such operation.")
    return Verdict(operation=operation.call.operation, receipt=operation.receipt, status=operation.status)


def move_operation(
    tenant: Tenant,
    operation_id: str,
    event: Callable[[Operation, int], Event | None],
    actor: Actor | None,
    result: Any = None,
    attempt: str = "",
) -> Operation:
    """Applies an event from outside a try, in the run of the operation's latest try."""
    while True:
        rows = tenant.store.query(
            "SELECT body FROM operations WHERE tenant = ? AND id = ?", (tenant.name, operation_id)
        )
        if not rows:
            raise NotFound(f"There is no operation {operation_id}. `runlatch ledger list` shows them.")
        known = read_operation(rows[0][0])

        def work(step: Step, known: Operation = known) -> Operation | None:
            operation = step.operation
            if operation is None or (operation.run, operation.ticket) != (known.run, known.ticket):
                return None  # it was tried again meanwhile
            if not step.state.seq:
                raise NotFound(f"{operation_id} is settled, and its run {known.run} was pruned.")
            if (happened := event(operation, step.now)) is None:
                return operation
            outcome, operation = conclude(operation, happened, step.now)
            tool = tenant.program.tools.get(operation.call.tool)
            is_done = happened in ("found_present", "confirmed", "abandoned")
            if tool is not None and is_done and not operation.receipt and operation.status != "withheld":
                outcome.receipt = operation.receipt = receipt_of(tool, result)
            outcome.call, outcome.actor = operation.call, actor
            step.append(outcome)
            step.save(operation)
            step.durable = outcome.status != outcome.was or outcome.incident is not None
            return operation

        def needs(state: RunState, known: Operation = known) -> Needs:
            return _needs(tenant, state, known.call, [])

        if (moved := tenant.step(known.run, work, needs, attempt=attempt, reply=read_operation)) is not None:
            return moved
