"""The plugin inside a workflow: it names the run and each operation, and pauses an activity that is held.

It adds no command until something is held, so other histories replay with it or without it. The end of
a pause is only a wake-up: the activity is scheduled again, and the guard judges it afresh.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, ClassVar, NoReturn, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec
from temporalio import worker, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from runlatch.core.lifecycle import UNSETTLED
from runlatch.engine.protocol import RunRef
from runlatch.integrations.temporal.handle import ResumingHandle
from runlatch.integrations.temporal.messages import (
    WAIT,
    Header,
    Refusal,
    Wait,
    header_in,
    own_queue,
    refusal_of,
)

LONGEST_BACKOFF = 6 * 3600  # seconds

Scheduled = TypeVar("Scheduled", worker.StartActivityInput, worker.StartLocalActivityInput)

_options: ContextVar[tuple[str | None, str | None, bool]] = ContextVar("runlatch", default=(None, None, True))
# By the identity of the workflow's `Info`: a signal's or an update's handler shares no context with it.
_outbounds: "WeakValueDictionary[int, _Outbound]" = WeakValueDictionary()


@contextmanager
def call_options(
    *, operation_id: str | None = None, step: str | None = None, wait: bool = True
) -> Iterator[None]:
    """For the activities and gates that start in this block. Without `wait`, a hold fails them."""
    outer = _options.set((operation_id, step, wait))
    try:
        yield
    finally:
        _options.reset(outer)


def run_id_of(workflow_id: str, first_execution: str) -> str:
    """A workflow's id can be used again, so the random end of its first execution's id follows it."""
    return f"{''.join(filter(str.isprintable, workflow_id))[:200]}:{first_execution[-12:]}"


def current_run() -> RunRef:
    if (outbound := _outbounds.get(id(workflow.info()))) is None:
        raise RuntimeError("This workflow calls a gate, so its worker or replayer needs a RunlatchPlugin.")
    return outbound.run


def own_activity(timeout: timedelta) -> dict[str, Any]:
    """The options of a gate or a pause. Temporal's retries leave no events in the history."""
    return {
        "task_queue": own_queue(workflow.info().task_queue),
        "start_to_close_timeout": timeout,
        "retry_policy": RetryPolicy(backoff_coefficient=1),
    }


class Inbound(worker.WorkflowInboundInterceptor):
    agent: ClassVar[str]
    lease: ClassVar[timedelta]

    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound, self.agent, self.lease))


class _Outbound(worker.WorkflowOutboundInterceptor):
    def __init__(self, next: worker.WorkflowOutboundInterceptor, agent: str, lease: timedelta) -> None:
        super().__init__(next)
        info = next.info()
        inherited = header_in(info.headers)
        own = run_id_of(info.workflow_id, info.first_execution_run_id)
        self.run = inherited.run if inherited else RunRef(id=own, agent=agent, workflow=info.workflow_type)
        self._lease = lease
        self._started: Counter[str] = Counter()
        _outbounds[id(info)] = self

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        super().continue_as_new(replace(input, headers=Header(run=self.run).added_to(input.headers)))

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        headers = Header(run=self.run).added_to(input.headers)
        return await super().start_child_workflow(replace(input, headers=headers))

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        return self._start(self.next.start_activity, input)

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        return self._start(self.next.start_local_activity, input)

    def _start(
        self, start: Callable[[Scheduled], workflow.ActivityHandle[Any]], input: Scheduled
    ) -> workflow.ActivityHandle[Any]:
        if input.activity == WAIT:
            return start(input)
        name, step, wait = _options.get()
        # Not the activity's id, which changes after a pause or a local activity's long back-off.
        self._started[input.activity] += 1
        name = name or f"{self.next.info().run_id}/{input.activity[:150]}/{self._started[input.activity]}"
        header = Header(run=msgspec.structs.replace(self.run), operation=name, step=step, wait=wait)
        first, began = start(replace(input, headers=header.added_to(input.headers))), workflow.now()
        with suppress(TypeError):  # what cannot be copied is judged afresh like anything else
            input = replace(input, args=deepcopy(input.args))  # the workflow may change them meanwhile

        def resume(error: BaseException) -> Any:
            if (refusal := refusal_of(error)) is None or refusal.then == "fail":
                return None
            return self._resume(start, input, header, refusal, began)

        return cast(workflow.ActivityHandle[Any], ResumingHandle(first, resume))

    async def _resume(
        self,
        start: Callable[[Scheduled], workflow.ActivityHandle[Any]],
        input: Scheduled,
        header: Header,
        refusal: Refusal,
        began: datetime,
    ) -> Any:
        backoff = 1
        while True:
            input = _with_retries_left(input, refusal.attempt - 1, workflow.now() - began)
            status = await self._pause(_wait_for(refusal, header.run, backoff))
            header.rejected = refusal.withheld and status == "rejected"
            backoff, began = min(backoff * 2, LONGEST_BACKOFF), workflow.now()
            _stop_if_cancelled()
            try:
                return await start(replace(input, headers=header.added_to(input.headers)))
            except (ActivityError, ApplicationError) as error:
                if (again := refusal_of(error)) is None or again.then == "fail":
                    raise
                refusal = again
            _stop_if_cancelled()

    async def _pause(self, wait: Wait) -> Any:
        summary = f"waiting for {wait.request or wait.operation or 'the run'}"
        return await workflow.execute_activity(
            WAIT, msgspec.to_builtins(wait), summary=summary, **own_activity(self._lease)
        )


def _stop_if_cancelled() -> None:
    """An activity's handle swallows a cancellation when the activity ends in another way first."""
    if (task := asyncio.current_task()) is not None and task.cancelling():
        raise asyncio.CancelledError


def _wait_for(refusal: Refusal, run: RunRef, backoff: float) -> Wait:
    if refusal.request is None:  # a look-up can say more after the deadline, or once its destination is up
        seconds = refusal.due_in or backoff
        return Wait(run=run, operation=refusal.operation, during=UNSETTLED, seconds=seconds, backoff=backoff)
    # A checkpoint's request is not this call's: the run goes on only once the checkpoint has spent it.
    during = ("pending", "approved") if "run_paused" in refusal.reason_codes else ("pending",)
    return Wait(run=run, request=refusal.request, during=during, backoff=backoff)


def _with_retries_left(input: Scheduled, tries: int, spent: timedelta) -> Scheduled:
    """A pause uses up none of an activity's attempts or time, and gives none back."""
    policy, total = input.retry_policy, input.schedule_to_close_timeout
    if tries and policy is not None and policy.maximum_attempts:
        policy = replace(policy, maximum_attempts=max(policy.maximum_attempts - tries, 1))
    if tries and total:
        total = max(total - spent, timedelta(seconds=1))
    return replace(input, retry_policy=policy, schedule_to_close_timeout=total)
