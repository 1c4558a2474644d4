"""What the adapters for agent frameworks share: the run, the prompt, and one guarded call."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from pydantic_core import to_jsonable_python

from runlatch.core.errors import ConfigError
from runlatch.core.operations import Report
from runlatch.core.values import Unreadable, plain
from runlatch.engine.protocol import UNNAMED
from runlatch.sdk.drivers import Effect, Steps, adrive, drive
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import AlreadyDone, ApprovalRequired, OutcomeUnknown, Refused
from runlatch.sdk.run import Run
from runlatch.sdk.sequence import Invocation, Ticket

_enclosing: ContextVar[tuple[Guard, Run] | None] = ContextVar("runlatch.enclosing", default=None)


class Options(TypedDict, total=False):
    """A function among these is given the framework's own context."""

    agent: str
    run_id: str | Callable[[Any], str]
    principal: str | Callable[[Any], str | None]
    workflow: str
    wait: float
    unguarded: Collection[str]


def as_returned(value: Any) -> tuple[Any, Report]:
    return value, "success"


@dataclass
class ToolCall:
    """A call whose arguments the framework has validated."""

    tool: str
    arguments: Mapping[str, Any]
    function: Callable[[dict[str, Any]], Any]
    read: Callable[[Any], tuple[Any, Report]] = as_returned  # what the model sees, and how the try ended
    pauses: tuple[type[BaseException], ...] = ()  # the framework starts the tool again after these
    operation_id: str | None = None
    resumed: str | None = None  # names the pause that it follows, so that a second resume is a repeat


def is_nested() -> bool:
    """Whether this agent was started by another agent's tool call, so that a model wrote its prompt."""
    return _enclosing.get() is not None


def is_failure(refusal: Refused) -> bool:
    return not isinstance(refusal, AlreadyDone)


def describe_pause(tool: str | None, held: ApprovalRequired) -> dict[str, Any]:
    """What a native pause carries, for the application and not for the model."""
    return {"request": held.request_id, "tool": tool, "message": str(held)}


def guarded_twice(cause: str) -> ConfigError:
    return ConfigError(
        f"{cause}. Guard it once, with functions of the context as `run_id=` and `principal=`, "
        "or build another from unguarded parts."
    )


class Adapter:
    def __init__(self, guard: Guard, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"Unknown option {min(unknown)}. Known: {', '.join(Options.__annotations__)}.")
        self._guard, self._options = guard, options

    def run(self, context: Any, key: object, advice: str = "", principal: str | None = None) -> Run:
        """The conversation's run. `key` is the framework's name for it, and `advice` says how to set one."""
        if (enclosing := _enclosing.get()) is not None and enclosing[0] is self._guard:
            return enclosing[1]
        options = self._options
        run_id, person = options.get("run_id", key), options.get("principal", principal)
        if (run_id := run_id(context) if callable(run_id) else run_id) in (None, ""):
            raise ConfigError(f"Runlatch cannot tell which run this is. {advice}".strip())
        return self._guard.run(
            agent=options.get("agent", UNNAMED),
            run_id=str(run_id),
            principal=person(context) if callable(person) else person,
            workflow=options.get("workflow"),
            wait=options.get("wait", 0),
        )

    def check_same(self, earlier: "Adapter", name: str) -> None:
        """Runs that are on their way share what was guarded, so a second guard cannot take over."""
        if earlier._guard is not self._guard or earlier._options != self._options:
            raise guarded_twice(f"{name} is already guarded, with another guard or other options")

    def cannot_guard(self, name: str, why: str) -> None:
        """Raises, unless the user has accepted that this one stays unguarded."""
        accepted = self._options.get("unguarded", ())
        if name not in ([accepted] if isinstance(accepted, str) else accepted):
            raise ConfigError(
                f"Runlatch cannot guard {name}: {why}. Replace it with a function tool, "
                f'or pass unguarded=["{name}"] to let it run unseen.'
            )

    @contextmanager
    def enclosing(self, run: Run) -> Iterator[None]:
        """An agent that starts in this block joins the run, and its prompt is not the user's."""
        outer = _enclosing.set((self._guard, run))
        try:
            yield
        finally:
            _enclosing.reset(outer)

    def prompt(self, run: Run, texts: Iterable[str]) -> None:
        if text := _users(texts):
            run.prompt(text)

    async def aprompt(self, run: Run, texts: Iterable[str]) -> None:
        if text := _users(texts):
            await run.aprompt(text)

    def call(self, run: Run, call: ToolCall) -> Any:
        """The tool's own value or exception, a released output as plain data, or `Refused`."""
        return drive(self._steps(run, call, run.admit, run.settle))

    def acall(self, run: Run, call: ToolCall) -> Awaitable[Any]:
        return adrive(self._steps(run, call, run.aadmit, run.asettle))

    def _steps(
        self, run: Run, call: ToolCall, admit: Callable[..., Any], settle: Callable[..., Any]
    ) -> Steps[Any]:
        judged = {name: _as_data(value) for name, value in call.arguments.items()}
        try:
            ticket: Ticket = yield _do(
                admit, call.tool, judged, operation_id=call.operation_id or call.resumed
            )
        except OutcomeUnknown:
            if call.resumed is None:
                raise
            # Only a call with no name of its own may retry an idempotent write under its first key.
            ticket = yield _do(admit, call.tool, judged)
        if ticket.released:
            yield _do(settle, ticket, ticket.result)
            return ticket.result
        key = {name: value for name, value in ticket.arguments.items() if judged.get(name) is not value}
        try:
            with ticket.running(), self.enclosing(run):
                value = yield _do(call.function, {**call.arguments, **key})
        except GeneratorExit:
            raise
        except call.pauses:
            yield _do(settle, ticket, report="not_executed")
            raise
        except BaseException as error:
            # Any handler further out may show this text to the model.
            yield _do(settle, ticket, str(error) if isinstance(error, Exception) else None, error=error)
            raise
        content, report = call.read(value)
        yield _do(settle, ticket, content, report=report)
        return value


def _users(texts: Iterable[str]) -> str:
    return "" if is_nested() else "\n".join(filter(None, texts))


def _as_data(value: Any) -> Any:
    """Validation makes objects such as URLs, which are judged as their JSON."""
    try:
        plain(value)
    except Unreadable:
        try:
            return to_jsonable_python(value)
        except ValueError:  # the guard refuses it, and says why
            pass
    return value


def _do(function: Callable[..., Any], *positional: Any, **named: Any) -> Effect:
    return "user", lambda step: step.function(), Invocation(partial(function, *positional, **named), (), {})
