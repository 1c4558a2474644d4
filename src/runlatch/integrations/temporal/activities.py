"""The plugin around an activity: each attempt is a try of one operation, and a refusal is a failure."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import msgspec
from temporalio import activity, worker
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from runlatch.core.errors import InputError
from runlatch.engine.gates import refusal as refusing
from runlatch.engine.protocol import RunRef
from runlatch.integrations.temporal.arguments import LostResult, Shape
from runlatch.integrations.temporal.messages import FAILURE, GATE, Header, Refusal, header_in
from runlatch.integrations.temporal.workflows import run_id_of
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import AlreadyDone, Blocked, Refused, StoreFailed
from runlatch.sdk.run import Run
from runlatch.sdk.sequence import Ticket, failure

LONGEST_DEADLINE = 10**8  # seconds; the protocol's limit
RETRY_A_HOLD_AFTER = timedelta(seconds=5)  # where the caller has no plugin to pause it


@activity.defn(name=GATE)
async def gate(kind: str, name: str | None, content: Any) -> None:
    """Never runs: the interceptor, which alone is given the header, does a gate's work."""
    raise NotImplementedError


class Guarding(worker.ActivityInboundInterceptor):
    def __init__(
        self, next: worker.ActivityInboundInterceptor, guard: Guard, agent: str, unguarded: Collection[str]
    ) -> None:
        super().__init__(next)
        self._guard, self._agent, self._unguarded = guard, agent, unguarded
        self._tool_failed = False

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        info = activity.info()
        if info.activity_type in self._unguarded:
            return await self.next.execute_activity(input)
        given = header_in(input.headers)
        header = given or self._own_header(info)
        owner = header.run
        run = self._guard.run(
            agent=owner.agent, run_id=owner.id, principal=owner.principal, workflow=owner.workflow
        )
        try:
            if info.activity_type == GATE:
                return await self._gate(run, *input.args)
            return await self._call(run, header, info, input)
        except (Refused, InputError) as error:
            if self._tool_failed:
                raise
            refused = _as_refusal(error)
        # A twin may be a second order for the same thing, which only the workflow can know.
        if (
            isinstance(refused, AlreadyDone)
            and not refused.verdict.twin
            and (header.wait or info.attempt > 1)
        ):
            with suppress(LostResult):
                return Shape(input.fn).from_receipt(refused.receipt)
        raise _failure(refused, _describe(refused, header, info.attempt), has_plugin=given is not None)

    def _own_header(self, info: activity.Info) -> Header:
        """For an activity that a client started, or a workflow without the plugin."""
        execution = info.workflow_run_id or info.activity_run_id or ""
        run_id = run_id_of(info.workflow_id or info.activity_id, execution)
        run = RunRef(id=run_id, agent=self._agent, workflow=info.workflow_type)
        return Header(run=run, operation=f"{execution}/{info.activity_id[-200:]}")

    async def _call(
        self, run: Run, header: Header, info: activity.Info, input: worker.ExecuteActivityInput
    ) -> Any:
        if header.rejected:
            raise Blocked(refusing("rejected", "A reviewer rejected this output."), withheld=True)
        shape = Shape(input.fn)
        arguments = shape.named(input.args)
        timeout = info.start_to_close_timeout or info.schedule_to_close_timeout or timedelta()
        ticket = await run.aadmit(
            info.activity_type,
            arguments,
            operation_id=header.operation,
            step=header.step,
            deadline=min(timeout.total_seconds(), LONGEST_DEADLINE),
        )
        if ticket.released:
            await run.asettle(ticket, ticket.result)
            return shape.released(ticket.result)
        try:
            if added := {k: v for k, v in ticket.arguments.items() if arguments.get(k) is not v}:
                input = replace(input, args=shape.changed(input.args, added))
            with ticket.running():
                result = await self.next.execute_activity(input)
        except BaseException as error:
            self._tool_failed = True
            await _report(run, ticket, error)
            raise
        await run.asettle(ticket, result)
        return result

    async def _gate(self, run: Run, kind: str, name: str | None, content: Any) -> None:
        if kind == "policy_gate":
            await run.acheckpoint(name)
        elif kind == "step_output":
            await run.aoutput(content, step=name)
        elif kind == "observe":
            await run.aobserve(content, source=name)
        elif kind == "prompt":
            await run.aprompt(content)
        else:
            with suppress(Blocked):  # a run that has ended, or is suspended, stays so
                async with run:  # leaving the block records the end
                    pass


async def _report(run: Run, ticket: Ticket, error: BaseException) -> None:
    report, names = failure(error)
    if isinstance(error, ApplicationError) and error.type:  # Temporal's way to name an error
        names = (*names, error.type)
    with suppress(Refused):  # the call then stays unconfirmed, and the tool's own error says more
        await run.asettle(ticket, report=report, error_types=names)
    if type(error).__name__ == "_CompleteAsyncError":
        message = "A guarded activity cannot complete asynchronously: its result would pass no gate."
        raise ApplicationError(message, non_retryable=True) from None


def _as_refusal(error: Refused | InputError) -> Refused:
    if isinstance(error, InputError):  # a name that the guard will never take
        return Blocked(refusing("invalid_input", str(error)))
    assert isinstance(error, Refused)
    if isinstance(error, AlreadyDone) and error.verdict.status == "withheld":
        return Blocked(error.verdict, withheld=True)
    return error


def _describe(refused: Refused, header: Header, attempt: int) -> Refusal:
    verdict = refused.verdict
    refusal = Refusal(
        kind=type(refused).__name__,
        for_agent=refused.for_agent,
        reason_codes=refused.reason_codes,
        withheld=refused.withheld,
        request=verdict.request,
        operation=verdict.operation if verdict.refused_at else None,
        attempt=attempt,
    )
    if isinstance(refused, AlreadyDone):
        refusal.receipt = refused.receipt
    elif header.wait and (not isinstance(refused, Blocked) or refused.reason_codes == ("run_paused",)):
        refusal.then = "pause"
        refusal.due_in = max((verdict.deadline or 0) - (verdict.refused_at or 0), 0) / 1000
    return refusal


def _failure(refused: Refused, refusal: Refusal, *, has_plugin: bool) -> ApplicationError:
    polls = refusal.then == "pause" and not has_plugin
    return ApplicationError(
        refused.reason if refusal.receipt else refusal.for_agent,
        msgspec.to_builtins(refusal),
        type=FAILURE + refusal.kind,
        non_retryable=not (polls or isinstance(refused, StoreFailed)),
        next_retry_delay=RETRY_A_HOLD_AFTER if polls else None,
        category=ApplicationErrorCategory["UNSPECIFIED" if refusal.then == "fail" else "BENIGN"],
    )
