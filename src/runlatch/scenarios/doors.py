"""A door carries an agent's steps to the guard. The Python API is the one that `runlatch test` uses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runlatch.core.ledger import Credential, Effect
from runlatch.core.values import content_bytes
from runlatch.engine.protocol import Engine, RunRef, Verdict
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import NotExecuted, Refused
from runlatch.sdk.run import Run
from runlatch.sdk.sequence import Ticket

GateKind = Literal["prompt", "observe", "output", "checkpoint"]


class Clock:
    """Stands at the start of 2026 until a `wait` moves it."""

    def __init__(self) -> None:
        self.now = 1_767_225_600_000

    def __call__(self) -> int:
        return self.now


class Setting(NamedTuple):
    """Where a scenario plays. `engine` is the operator's, on the store that `config` names."""

    engine: Engine
    clock: Clock | None  # None for the real one
    config: Path | None = None


class ScriptedError(Exception):
    """The base of what a scripted tool raises."""


@dataclass
class Script:
    """One call, and what its tool does."""

    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)
    result: Any = None
    error: str | None = None
    operation_id: str | None = None
    step: str | None = None
    credential: Credential | None = None
    look_up: Effect | None = None
    runs: int = 0  # a door whose tool is in another process sets this itself

    def exception(self) -> Exception | None:
        if self.error is None:
            return None
        module, _, name = self.error.rpartition(".")
        bases = (ScriptedError, NotExecuted) if name == "NotExecuted" else (ScriptedError,)
        error: Exception = type(name, bases, {"__module__": module or "builtins"})("a scripted failure")
        return error

    def perform(self, /, **_: Any) -> Any:
        """The tool."""
        self.runs += 1
        if (error := self.exception()) is not None:
            raise error
        return self.result


class Told(NamedTuple):
    """What the agent got: a refusal, or else the result or the tool's own error, as text."""

    text: str = ""
    refused: bool = False
    verdict: Verdict | None = None  # where the door has it; a few refusals leave no record to read


def told(action: Callable[[], Any]) -> Told:
    """What the caller of a Python door is told."""
    try:
        result = action()
    except Refused as refusal:
        return Told(refusal.for_agent, True, refusal.verdict)
    except ScriptedError as error:
        return Told(repr(error))
    return Told(result if isinstance(result, str) else content_bytes(result).decode())


class Door:
    """Made anew for each scenario. A door must carry `call`; the other steps are optional."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def run_id(self, run: RunRef) -> str:
        """The id under which the store has a scenario's run."""
        return run.id

    def call(self, run: RunRef, script: Script) -> Told:
        raise NotImplementedError

    def start(self, run: RunRef, script: Script) -> Told:
        """Admits a call and leaves it in flight."""
        raise NotImplementedError

    def finish(self, run: RunRef, script: Script) -> Told:
        """Settles the script that `start` was given, which now has its result or error."""
        raise NotImplementedError

    def gate(self, run: RunRef, kind: GateKind, content: Any, step: str | None) -> Told:
        raise NotImplementedError

    def close(self) -> None:
        """Ends whatever the door started."""


class PythonDoor(Door):
    """`run.call` and its kin. A door that is built on a `Guard` need only replace `call`."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.engine = setting.engine
        self._tickets: dict[int, Ticket] = {}

    def guard(self, script: Script | None = None) -> Guard:
        """A guard with the script's look-up and credential."""
        guard = Guard(self.engine)
        if script is not None:
            guard.register(
                script.tool,
                lookup=(lambda *_: (script.look_up, script.result)) if script.look_up else None,
                credential=(lambda: script.credential) if script.credential else None,
            )
        return guard

    @staticmethod
    def enter(guard: Guard, run: RunRef) -> Run:
        return guard.run(agent=run.agent, run_id=run.id, principal=run.principal, workflow=run.workflow)

    def call(self, run: RunRef, script: Script) -> Told:
        entered, tool, name = self.enter(self.guard(script), run), script.tool, script.operation_id
        return told(
            lambda: entered.call(tool, script.arguments, script.perform, operation_id=name, step=script.step)
        )

    def start(self, run: RunRef, script: Script) -> Told:
        def admit() -> None:
            self._tickets[id(script)] = ticket = self.enter(self.guard(script), run).admit(
                script.tool, script.arguments, operation_id=script.operation_id, step=script.step
            )
            script.runs += not ticket.released

        return told(admit)

    def finish(self, run: RunRef, script: Script) -> Told:
        def settle() -> Any:
            ticket = self._tickets.pop(id(script))
            result, error = (ticket.result, None) if ticket.released else (script.result, script.exception())
            self.enter(self.guard(script), run).settle(ticket, result, error=error)
            if error is not None:
                raise error
            return result

        return told(settle)

    def gate(self, run: RunRef, kind: GateKind, content: Any, step: str | None) -> Told:
        entered = self.enter(self.guard(), run)
        actions: dict[GateKind, Callable[[], Any]] = {
            "prompt": lambda: entered.prompt(content),
            "observe": lambda: entered.observe(content),
            "output": lambda: entered.output(content, step=step),
            "checkpoint": lambda: entered.checkpoint(step),
        }
        return told(actions[kind])
