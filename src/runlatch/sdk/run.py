"""A run, as a program holds it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Literal, Self, TypeVar

from runlatch.core.errors import Unavailable
from runlatch.core.operations import Report
from runlatch.core.values import native
from runlatch.engine.protocol import Admit, Check, Engine, Open, Read, RunRef, Verdict
from runlatch.sdk.drivers import Steps, adrive, drive
from runlatch.sdk.refusals import refused
from runlatch.sdk.sequence import Caller, Helpers, Invocation, Ticket, failure

T = TypeVar("T")

NO_HELPERS = Helpers()


class Run:
    """Made by `Guard.run`. Safe to share between threads. Each method has an async twin, named with `a`.

    A refusal raises `Refused`. The `with` block makes it the run of decorated tools, and records its end.
    """

    def __init__(
        self,
        engine: Engine,
        reference: RunRef,
        prompt: Any,
        wait: float,
        helpers: Mapping[str, Helpers],
        current: "ContextVar[tuple[Run, ...]]",
    ) -> None:
        self.id, self.reference = reference.id, reference
        self._engine, self._helpers, self._current = engine, helpers, current
        self._caller = Caller(engine, reference, wait)
        self._prompt = prompt

    def __enter__(self) -> Self:
        drive(self._open())
        self._current.set((*self._current.get(), self))
        return self

    async def __aenter__(self) -> Self:
        await adrive(self._open())
        self._current.set((*self._current.get(), self))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._current.set(self._current.get()[:-1])
        drive(self._end("completed" if kind is None else "interrupted"))

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._current.set(self._current.get()[:-1])
        await adrive(self._end("completed" if kind is None else "interrupted"))

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        function: Callable[..., T],
        *,
        operation_id: str | None = None,
        step: str | None = None,
    ) -> T:
        """Calls `function(**arguments)` if the guard admits it, and returns its result if that passes."""
        return drive(self.steps(tool, {**arguments}, _by_name(function), operation_id, step))  # type: ignore[no-any-return]

    async def acall(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        function: Callable[..., Any],
        *,
        operation_id: str | None = None,
        step: str | None = None,
    ) -> Any:
        return await adrive(self.steps(tool, {**arguments}, _by_name(function), operation_id, step))

    def admit(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        operation_id: str | None = None,
        step: str | None = None,
        deadline: float = 0,
    ) -> Ticket:
        """The first half of `call`. `deadline` is the seconds after which the host stops the tool."""
        return drive(self._admit(tool, arguments, operation_id, step, deadline))

    async def aadmit(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        operation_id: str | None = None,
        step: str | None = None,
        deadline: float = 0,
    ) -> Ticket:
        return await adrive(self._admit(tool, arguments, operation_id, step, deadline))

    def settle(
        self,
        ticket: Ticket,
        result: Any = None,
        *,
        error: BaseException | None = None,
        report: Report = "success",
        error_types: tuple[str, ...] = (),
    ) -> None:
        """The second half of `call`: give the result, or the exception. Raises if the result is withheld.

        A host with no exceptions gives a `report`. Give an error's content as `result` if the model sees it.
        """
        drive(self._settle(ticket, result, error, report, error_types))

    async def asettle(
        self,
        ticket: Ticket,
        result: Any = None,
        *,
        error: BaseException | None = None,
        report: Report = "success",
        error_types: tuple[str, ...] = (),
    ) -> None:
        await adrive(self._settle(ticket, result, error, report, error_types))

    def prompt(self, text: Any) -> None:
        """A further turn of the user's. It passes the `input` gate, and is trusted."""
        drive(self._gate(self._engine.open, Open(run=self.reference, prompt=text)))

    async def aprompt(self, text: Any) -> None:
        await adrive(self._gate(self._engine.open, Open(run=self.reference, prompt=text)))

    def observe(self, text: Any, *, source: str | None = None) -> None:
        """Untrusted text that reaches the model from outside a tool, such as a ticket or a memory."""
        drive(self._check("text", source, text))

    async def aobserve(self, text: Any, *, source: str | None = None) -> None:
        await adrive(self._check("text", source, text))

    def output(self, content: T, *, step: str | None = None) -> T:
        """The `step_output` gate. Returns the content if it passes."""
        drive(self._check("step_output", step, content))
        return content

    async def aoutput(self, content: T, *, step: str | None = None) -> T:
        await adrive(self._check("step_output", step, content))
        return content

    def checkpoint(self, name: str | None = None) -> None:
        """The `policy_gate`. A hold pauses the whole run, and a block ends it."""
        drive(self._check("policy_gate", name))

    async def acheckpoint(self, name: str | None = None) -> None:
        await adrive(self._check("policy_gate", name))

    def facts(self) -> dict[str, Any]:
        """`context.run`, of the completed calls."""
        return drive(self._facts())

    async def afacts(self) -> dict[str, Any]:
        return await adrive(self._facts())

    def steps(
        self,
        tool: str,
        arguments: dict[str, Any],
        bind: Callable[[dict[str, Any]], Invocation],
        operation_id: str | None = None,
        step: str | None = None,
    ) -> Steps[Any]:
        """A whole call, for a driver. `bind` turns the admitted arguments into the invocation."""
        message = Admit(
            run=self.reference, tool=tool, arguments=arguments, operation_id=operation_id, step=step
        )
        steps = self._caller.call(message, self._helpers.get(tool, NO_HELPERS), bind)
        return steps if self._prompt is None else self._after_prompt(steps)

    def _admit(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        operation_id: str | None,
        step: str | None,
        deadline: float,
    ) -> Steps[Ticket]:
        message = Admit(
            run=self.reference, tool=tool, arguments={**arguments}, operation_id=operation_id, step=step
        )
        message.deadline_ms = int(deadline * 1000)
        steps = self._caller.admit(message, self._helpers.get(tool, NO_HELPERS))
        return steps if self._prompt is None else self._after_prompt(steps)

    def _settle(
        self,
        ticket: Ticket,
        result: Any,
        error: BaseException | None,
        report: Report,
        errors: tuple[str, ...],
    ) -> Steps[None]:
        if error is not None:
            if result is None:
                return self._caller.fail(ticket, error)
            report, errors = failure(error)
        return self._caller.settle(ticket, self._helpers.get(ticket.tool, NO_HELPERS), result, report, errors)

    def _after_prompt(self, steps: Steps[T]) -> Steps[T]:
        """A run that is used without its `with` block still has its prompt judged first."""
        if self._prompt is not None:
            yield from self._open()
        return (yield from steps)

    def _open(self) -> Steps[None]:
        yield from self._gate(self._engine.open, Open(run=self.reference, prompt=self._prompt))
        self._prompt = None

    def _check(
        self, kind: Literal["policy_gate", "step_output", "text"], step: str | None, content: Any = None
    ) -> Steps[None]:
        message = Check(run=self.reference, kind=kind, step=step, content=content)
        return self._after_prompt(self._gate(self._engine.check, message))

    def _gate(self, verb: Callable[[Any], Verdict], message: Open | Check) -> Steps[None]:
        verdict = yield from self._caller.ask(verb, message)
        if not verdict.passed:
            raise refused(verdict)

    def _end(self, status: Literal["completed", "interrupted"]) -> Steps[None]:
        with suppress(Unavailable):  # the end changes no decision, and must not hide the block's own error
            yield "engine", self._engine.check, Check(run=self.reference, kind=status)

    def _facts(self) -> Steps[dict[str, Any]]:
        reading = yield "engine", self._engine.read, Read(run=self.reference)
        return dict(native(reading.facts))


def _by_name(function: Callable[..., Any]) -> Callable[[dict[str, Any]], Invocation]:
    return lambda arguments: Invocation(function, (), arguments)
