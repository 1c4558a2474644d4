"""Admit, wait, look up, invoke, settle: the sequence behind every door."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import IOBase
from typing import Any, NamedTuple

from msgspec import Struct

from runlatch.core.errors import Unavailable
from runlatch.core.ledger import Credential, vetted
from runlatch.core.lifecycle import Status
from runlatch.core.operations import FOUND, Report
from runlatch.core.values import native
from runlatch.engine.gates import refusal
from runlatch.engine.protocol import Admit, Engine, Read, RunRef, Settle, Verdict
from runlatch.sdk.drivers import CallerLeft, Effect, NotStarted, Steps, sleep
from runlatch.sdk.refusals import NotExecuted, refused, store_failed

LookUp = Callable[[dict[str, Any], str], Any]  # (arguments, operation) -> effect, or (effect, result)
CredentialProvider = Callable[[], Any]  # returns a Credential

_operation: ContextVar[str | None] = ContextVar("runlatch.operation", default=None)
_ESCAPED_TO = "_runlatch_escaped_to"


def current_operation() -> str | None:
    """Inside a guarded tool, its operation's id: the idempotency key, which a retry keeps."""
    return _operation.get()


class Helpers(NamedTuple):
    """The user's code that goes with a tool."""

    lookup: LookUp | None = None
    credential: CredentialProvider | None = None


class Ticket(Struct):
    """An admitted call. Run the tool with `arguments`, then settle. It can be stored as JSON.

    If `released`, the tool ran earlier and a reviewer has approved its output: settle `result`.
    """

    tool: str
    arguments: dict[str, Any]
    number: int | None = None
    operation: str | None = None
    operation_id: str | None = None  # names the call where the process that settles has no `number`
    step: str | None = None
    wants_arguments: bool = True
    released: bool = False
    result: Any = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the tool in this block, so that `current_operation()` answers there."""
        outer = _operation.set(self.operation)
        try:
            yield
        finally:
            _operation.reset(outer)


def failure(error: BaseException) -> tuple[Report, tuple[str, ...]]:
    """What a tool's exception reports, and the names of its classes."""
    if isinstance(error, (NotExecuted, NotStarted)):
        return "not_executed", ()
    if not isinstance(error, Exception):
        return "unknown", ()
    kinds = type(error).__mro__
    return "error", (*(k.__name__ for k in kinds), *(f"{k.__module__}.{k.__name__}" for k in kinds))


class Invocation(Struct):
    function: Callable[..., Any]
    positional: tuple[Any, ...]
    named: dict[str, Any]


def _invoke(invocation: Invocation) -> Any:
    return invocation.function(*invocation.positional, **invocation.named)


def _user(function: Callable[..., Any], *positional: Any) -> Effect:
    return "user", _invoke, Invocation(function, positional, {})


async def _gather(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


async def _replay(items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


class Caller:
    """One run's side of the protocol."""

    def __init__(self, engine: Engine, run: RunRef, wait: float) -> None:
        self.engine, self.run, self.wait = engine, run, wait

    def ask(
        self, verb: Callable[[Any], Verdict], message: Any, provider: CredentialProvider | None = None
    ) -> Steps[Verdict]:
        """Asks a gate, and again after a reviewer's answer, for as long as the run waits."""
        until = 0.0
        while True:
            if provider is not None:  # afresh each time: a token may expire while a reviewer thinks
                message.credential = yield from _credential(provider)
            try:
                verdict: Verdict = yield "engine", verb, message
                if verdict.decision != "require_approval" or not self.wait:
                    return verdict
                until = until or time.monotonic() + self.wait
                status = yield from self._answer(verdict.request, until)
            except Unavailable as error:
                raise store_failed(error, isinstance(message, Settle)) from error
            if status == "pending":
                return verdict
            if status == "rejected" and isinstance(message, Settle):
                return refusal("rejected", "A reviewer rejected this output.")

    def _answer(self, request: str | None, until: float) -> Steps[str]:
        pause = 0.02
        while (left := until - time.monotonic()) > 0:
            yield sleep(min(pause, left))
            pause = min(pause * 1.5, 0.5)
            try:
                reading = yield "engine", self.engine.read, Read(run=self.run, request=request)
            except CallerLeft as gone:
                raise gone.cancellation from None
            if reading.request != "pending":
                return str(reading.request)
        return "pending"

    def admit(self, message: Admit, helpers: Helpers) -> Steps[Ticket]:
        message.can_look_up = helpers.lookup is not None
        verdict = yield from self._admission(message, helpers)
        if verdict.passed:
            return self._ticket(message, verdict)
        # A call that an earlier boundary or the kill switch stops must not reach the destination at all.
        if helpers.lookup and "outcome_unknown" in verdict.reason_codes[:2]:
            status = yield from self._look_up(helpers.lookup, message.tool, message.arguments, verdict)
            if status in ("absent", "present"):
                verdict = yield from self._admission(message, helpers)
        elif verdict.read_back and helpers.lookup and "already_done" in verdict.reason_codes[:2]:
            yield from self._look_up(helpers.lookup, message.tool, message.arguments, verdict)
        if not verdict.passed:
            raise refused(verdict)
        return self._ticket(message, verdict)

    def _admission(self, message: Admit, helpers: Helpers) -> Steps[Verdict]:
        try:
            return (yield from self.ask(self.engine.admit, message, helpers.credential))
        except CallerLeft as gone:
            if gone.reply is not None and gone.reply.passed and not gone.reply.released:
                yield from self._report(self._ticket(message, gone.reply), "not_executed")
            raise gone.cancellation from None

    @staticmethod
    def _ticket(message: Admit, verdict: Verdict) -> Ticket:
        arguments = message.arguments
        if verdict.idempotency_argument is not None:
            arguments = {**arguments, verdict.idempotency_argument: verdict.operation}
        return Ticket(
            message.tool,
            arguments,
            verdict.seq,
            verdict.operation,
            message.operation_id,
            message.step,
            verdict.wants_arguments,
            verdict.released,
            native(verdict.result) if verdict.released else None,
        )

    def _look_up(
        self, lookup: LookUp, tool: str, arguments: dict[str, Any], cause: Verdict
    ) -> Steps[Status | None]:
        try:
            found = yield _user(lookup, arguments, cause.operation)
        except NotStarted:
            raise
        except Exception:  # a destination that cannot be asked has told us nothing
            found = "unknown"
        effect, result = found if isinstance(found, tuple) else (found, None)
        if not isinstance(effect, str) or effect not in FOUND:
            raise TypeError(f"The look-up of {tool} must return one of: {', '.join(FOUND)}.")
        message = Settle(run=self.run, tool=tool, operation=cause.operation, found=effect, result=result)
        message.refused_at = cause.refused_at
        try:
            verdict: Verdict = yield "engine", self.engine.settle, message
        except Unavailable:  # then it stays unsettled, which is safe
            return None
        return verdict.status

    def _message(self, ticket: Ticket, report: Report, result: Any, errors: tuple[str, ...]) -> Settle:
        return Settle(
            run=self.run,
            tool=ticket.tool,
            report=report,
            ticket=ticket.number,
            operation_id=None if ticket.number else ticket.operation_id,
            operation=ticket.operation if report == "abandoned" else None,
            result=result,
            arguments=ticket.arguments if ticket.wants_arguments else None,
            error_types=errors,
            step=ticket.step,
        )

    def _report(self, ticket: Ticket, report: Report, errors: tuple[str, ...] = ()) -> Steps[None]:
        """Reports a try that has no output. If the store is down, the call stays unconfirmed."""
        with suppress(Unavailable):
            yield "engine", self.engine.settle, self._message(ticket, report, None, errors)

    def fail(self, ticket: Ticket, error: BaseException) -> Steps[None]:
        return self._report(ticket, *failure(error))

    def settle(
        self,
        ticket: Ticket,
        helpers: Helpers,
        result: Any,
        report: Report = "success",
        errors: tuple[str, ...] = (),
    ) -> Steps[None]:
        try:
            verdict = yield from self.ask(self.engine.settle, self._message(ticket, report, result, errors))
            if verdict.read_back and helpers.lookup is not None:
                yield from self._look_up(helpers.lookup, ticket.tool, ticket.arguments, verdict)
        except CallerLeft as gone:
            yield from self._left(ticket, report)
            raise gone.cancellation from None
        except BaseException as error:
            if not isinstance(error, (Exception, GeneratorExit)):
                yield from self._left(ticket, report)
            raise
        if not verdict.passed:
            raise refused(verdict, withheld=True)

    def _left(self, ticket: Ticket, report: Report) -> Steps[None]:
        """The caller will never see this success, so its retry must not do the write again."""
        if report == "success":
            yield from self._report(ticket, "abandoned")

    def call(
        self, message: Admit, helpers: Helpers, bind: Callable[[dict[str, Any]], Invocation]
    ) -> Steps[Any]:
        ticket = yield from self.admit(message, helpers)
        if ticket.released:
            yield from self.settle(ticket, helpers, ticket.result)
            return ticket.result
        outer = _operation.get()
        _operation.set(ticket.operation)
        try:
            result = content = yield "user", _invoke, bind(ticket.arguments)
            if type(result) not in (dict, str, list) and not isinstance(result, IOBase):
                # A generator does its work as it is read, so it is read here, inside the call.
                if isinstance(result, Iterator):
                    content = yield _user(list, result)
                    result = iter(content)
                elif isinstance(result, AsyncIterator):
                    content = yield _user(_gather, result)
                    result = _replay(content)
        except GeneratorExit:
            raise
        except BaseException as error:
            # That an inner guarded tool had no effect says nothing about the tool that called it.
            is_inner = vars(error).pop(_ESCAPED_TO, None) == ticket.operation
            if outer is not None:
                vars(error)[_ESCAPED_TO] = outer
            yield from self._report(ticket, "unknown") if is_inner else self.fail(ticket, error)
            raise
        finally:
            _operation.set(outer)
        yield from self.settle(ticket, helpers, content)
        return result


def _credential(provider: CredentialProvider) -> Steps[Credential | None]:
    """Vetted here too, so that a token in the wrong field does not travel to a server."""
    try:
        credential = yield _user(provider)
    except NotStarted:
        raise
    except Exception as error:
        return Credential(rejected=f"its provider raised {type(error).__name__}")
    if credential is not None and not isinstance(credential, Credential):
        return Credential(rejected="its provider did not return a Credential")
    return credential and vetted(credential)
