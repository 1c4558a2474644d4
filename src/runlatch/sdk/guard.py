"""The guard: a configuration, its engine, and the user's code that goes with each tool."""

import os
import time
from collections.abc import Callable, Collection
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from runlatch.config.settings import Config
from runlatch.engine.local import LocalEngine
from runlatch.engine.protocol import UNNAMED, Engine, RunRef
from runlatch.sdk.address import is_server
from runlatch.sdk.decorator import guarded
from runlatch.sdk.refusals import NoRun
from runlatch.sdk.run import NO_HELPERS, Run
from runlatch.sdk.sequence import CredentialProvider, Helpers, LookUp

F = TypeVar("F", bound=Callable[..., Any])


def open_engine(config: Config) -> Engine:
    """The engine for the store that a configuration names."""
    if is_server(config.store):
        from runlatch.sdk.remote import RemoteEngine  # a local guard never loads HTTP and TLS

        return RemoteEngine(config.store, config.token)
    return LocalEngine(config)


class Guard:
    """Safe across threads, tasks and forks. Any number of processes may share one store."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._helpers: dict[str, Helpers] = {}
        self._current: ContextVar[tuple[Run, ...]] = ContextVar("runlatch.run", default=())

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Loads `path`, or $RUNLATCH_CONFIG, or ./runlatch.yaml. Raises `ConfigError`."""
        from runlatch.config.load import load_config

        return cls(open_engine(load_config(path)))

    def run(
        self,
        *,
        agent: str = UNNAMED,
        run_id: str | None = None,
        principal: str | None = None,
        prompt: Any = None,
        workflow: str | None = None,
        wait: float = 0,
        identified_by: str | None = None,
    ) -> Run:
        """Starts a run, or continues the one with this id. `wait` is the seconds to wait for a reviewer."""
        if run_id is None:
            run_id = f"run_{int(time.time()):x}{os.urandom(6).hex()}"
        reference = RunRef(
            id=run_id, agent=agent, principal=principal, workflow=workflow, identified_by=identified_by
        )
        return Run(self.engine, reference, prompt, wait, self._helpers, self._current)

    def register(
        self, tool: str, *, lookup: LookUp | None = None, credential: CredentialProvider | None = None
    ) -> None:
        """Gives a tool its look-up at the destination, or the provider of its credential's facts."""
        known = self._helpers.get(tool, NO_HELPERS)
        self._helpers[tool] = Helpers(lookup or known.lookup, credential or known.credential)

    @overload
    def tool(self, name: F, /) -> F: ...

    @overload
    def tool(
        self,
        name: str | None = None,
        /,
        *,
        lookup: LookUp | None = None,
        credential: CredentialProvider | None = None,
        ignore: Collection[str] = (),
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        name: Any = None,
        /,
        *,
        lookup: LookUp | None = None,
        credential: CredentialProvider | None = None,
        ignore: Collection[str] = (),
    ) -> Any:
        """Guards a sync or async function. `ignore` names parameters that are not data, such as a client."""

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            tool = name if isinstance(name, str) else function.__name__
            # A server keeps its declarations to itself.
            tools = self.engine.tenant.program.tools if isinstance(self.engine, LocalEngine) else {}
            wrapped = guarded(function, tool, ignore, self._current_run, tools.get(tool))
            self.register(tool, lookup=lookup, credential=credential)
            return wrapped

        return decorate(name) if callable(name) else decorate

    def _current_run(self, tool: str) -> Run:
        if runs := self._current.get():
            return runs[-1]
        raise NoRun(
            f"{tool} was called outside a run, so it did not run. Call it inside `with guard.run(...)`. "
            "In a new thread, use `run.call` or `contextvars.copy_context().run`."
        )

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
