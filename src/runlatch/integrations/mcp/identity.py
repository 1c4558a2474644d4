"""Which run a request belongs to. MCP has no run id, so the first of several sources gives it."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from runlatch.config.settings import Config
from runlatch.core.errors import InputError, RunlatchError
from runlatch.core.values import content_hash
from runlatch.engine.protocol import Check, RunRef
from runlatch.integrations.mcp import wire
from runlatch.sdk.guard import Guard
from runlatch.sdk.run import Run

RUN_CLAIM = "runlatch_run"
RUN_HEADER = "runlatch-run"
RUN_KEY = "runlatch/run"
OPERATION_KEY = "runlatch/operation"
VENDOR_KEYS = ("threadId", "openai/session")
LEASE = 60  # seconds for which a sign of life keeps an open connection's run

_RUN_KEYS = (RUN_KEY, *VENDOR_KEYS)


class Settings(Struct, frozen=True, kw_only=True):
    """What the proxy's operator chose. Times are in seconds."""

    server: str
    agent: str | None = None
    principal: str | None = None
    run: str | None = None
    idle: float = 3600
    wait: float = 3
    config: Path | None = None  # for the commands that a person is shown
    follow: Callable[[], Config] | None = None  # brings the guard up to date with its configuration
    hooked: bool = False  # a hook on this machine may have admitted a call already

    @property
    def pulse(self) -> float:
        """How often a transport shows that its connections are open."""
        return min(self.idle, LEASE) / 6


class Sender(Struct, frozen=True, kw_only=True):
    """What the transport knows of a request."""

    agent: str | None = None
    principal: str | None = None
    claimed_run: str | None = None
    header_run: str | None = None
    session: str | None = None  # only where each session is to be a run
    headers: Mapping[str, str] = {}  # those that mirror arguments, for an upstream on HTTP


ANYONE = Sender()


class Runs:
    """The runs of one connection. Unless it is `shared`, a request that names none stays in the last."""

    def __init__(self, guard: Guard, settings: Settings, sender: Sender, shared: bool) -> None:
        self._guard, self._settings, self._shared = guard, settings, shared
        agent, principal = settings.agent or sender.agent or "agent", sender.principal or settings.principal
        self.owner = RunRef(id="proxy", agent=agent, principal=principal)  # where the engine picks the run
        self._named: Run | None = None
        self._idle: tuple[Run, float] | None = None

    def of(self, meta: wire.Message, sender: Sender) -> Run:
        if sender.claimed_run:
            return self._name(sender.claimed_run, "credential")
        if self._settings.run:
            return self._name(self._settings.run, "--run")
        if sender.header_run:
            return self._name(sender.header_run, "Runlatch-Run")
        for key in _RUN_KEYS if meta else ():
            if (value := meta.get(key)) is not None and value != "":
                return self._name(value, f"_meta.{key}")
        if self._named is not None:
            return self._named
        if sender.session is not None:  # a session's id is a secret, and a run's is not
            return self._run(f"session_{content_hash(sender.session)[:20]}", "session")
        return self._idle_run()

    def _name(self, value: Any, source: str) -> Run:
        if not wire.is_id(value):
            raise InputError(f"The run id in {source} must be text.")
        run = self._named
        if run is None or run.id != value or run.reference.identified_by != source:
            run = self._run(str(value), source)
        self._named = None if self._shared else run
        return run

    def _idle_run(self) -> Run:
        now, idle = time.time(), self._settings.idle  # the wall clock runs on while a laptop sleeps
        if self._idle is not None and 0 <= now - self._idle[1] < min(idle / 10, 10):
            return self._idle[0]
        if self._idle is not None and not self._shared:  # the model at its other end has forgotten nothing
            self._keep(run := self._idle[0], idle)
        else:
            verdict = self._guard.engine.check(
                Check(run=self.owner, kind="idle_run", content=int(idle * 1000))
            )
            if not verdict.passed:
                raise InputError(verdict.reason)
            run = self._run(verdict.result, "idle window")
        self._idle = run, now
        return run

    def keep_open(self) -> None:
        """Holds the window open, so that the client's other servers stay in this connection's run."""
        if self._idle is not None and not self._shared:
            with suppress(RunlatchError):
                self._keep(self._idle[0], min(self._settings.idle, LEASE))

    def _keep(self, run: Run, seconds: float) -> None:
        self._guard.engine.check(Check(run=run.reference, kind="keep_run", content=int(seconds * 1000)))

    def _run(self, run_id: str, source: str) -> Run:
        return self._guard.run(
            agent=self.owner.agent, principal=self.owner.principal, run_id=run_id, identified_by=source
        )
