"""The plugin: it checks a worker's activities at set-up, and puts the other parts in place."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import activity, worker
from temporalio.client import Client
from temporalio.plugin import SimplePlugin
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from runlatch.core.errors import ConfigError, suggestion
from runlatch.engine.local import LocalEngine
from runlatch.engine.protocol import UNNAMED
from runlatch.integrations.temporal.activities import Guarding, gate
from runlatch.integrations.temporal.arguments import Shape
from runlatch.integrations.temporal.messages import WAIT, own_queue
from runlatch.integrations.temporal.watcher import Watcher
from runlatch.integrations.temporal.workflows import Inbound
from runlatch.sdk.guard import Guard

Activity = Callable[..., Any]


class RunlatchPlugin(SimplePlugin):
    """Guards each activity as the tool of its name, apart from those in `unguarded`.

    `lease` is the longest that a pause goes unwatched after its worker is killed.
    """

    def __init__(
        self,
        guard: Guard,
        *,
        agent: str = UNNAMED,
        unguarded: Collection[str | Activity] = (),
        lease: timedelta = timedelta(seconds=30),
    ) -> None:
        if lease < timedelta(seconds=1):
            raise ConfigError("RunlatchPlugin: the lease must be a second or more.")
        self._guard = guard
        given = [unguarded] if isinstance(unguarded, str) else unguarded
        self._unguarded = {each if isinstance(each, str) else _name(each) for each in given}
        self._interceptor = _Interceptor(guard, agent, {WAIT, *self._unguarded}, lease)
        super().__init__("runlatch", interceptors=[self._interceptor], workflow_runner=_passing_runlatch)

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        faults = [
            f"Activity {_name(function) or function.__name__}: {fault}"
            for function in config.get("activities") or ()
            for fault in self._faults(function)
        ]
        if faults:
            raise ConfigError(*faults)
        return super().configure_worker(config)

    def _faults(self, function: Activity) -> Iterator[str]:
        name, engine = _name(function), self._guard.engine
        # A server keeps its declarations to itself, and blocks an undeclared call when it comes.
        program = engine.tenant.program if isinstance(engine, LocalEngine) else None
        tool = program.tools.get(name) if program else None
        if not name:
            yield "it is dynamic, so its arguments have no names. Register each activity by itself."
        elif name in self._unguarded:
            if tool is not None:
                yield "it is declared as a tool, and is also in `unguarded`. Remove one of the two."
        elif program and tool is None and not program.rulebook.shadow:
            yield (
                f"it is not declared.{suggestion(name, program.tools, listing=False)} Add it under `tools:`, "
                f"or if it is no tool, such as the call of a model, pass unguarded=[{name!r}] to the plugin."
            )
        else:
            yield from Shape(function).faults(tool)

    async def run_worker(self, main: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]) -> None:
        config = main.config(active_config=True)
        if not config.get("workflows"):
            return await next(main)
        # The client's converter and connection, without the plugins that would add to this worker too.
        settings = main.client.config(active_config=True)
        settings["plugins"], settings["interceptors"] = [], []
        watcher = Watcher(self._guard.engine)
        own = worker.Worker(
            Client(**settings),
            task_queue=own_queue(main.task_queue),
            activities=[gate, watcher.wait],
            interceptors=[self._interceptor],
            build_id=config.get("build_id"),
            identity=config.get("identity"),
            graceful_shutdown_timeout=timedelta(seconds=10),
        )
        watching = asyncio.create_task(watcher.watch())
        try:
            async with own:
                await next(main)
        finally:
            watching.cancel()
            await watcher.hand_back()


class _Interceptor(worker.Interceptor):
    def __init__(self, guard: Guard, agent: str, unguarded: Collection[str], lease: timedelta) -> None:
        self._guard, self._agent, self._unguarded = guard, agent, unguarded
        self._inbound = type("Inbound", (Inbound,), {"agent": agent, "lease": lease})

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return Guarding(next, self._guard, self._agent, self._unguarded)

    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> type[Inbound]:
        return self._inbound


def _name(function: Activity) -> str:
    """Empty for a dynamic activity. The SDK has no public way to ask."""
    return activity._Definition.must_from_callable(function).name or ""


def _passing_runlatch(runner: worker.WorkflowRunner | None) -> worker.WorkflowRunner:
    """Workflow code must share this package with the interceptor, and not load a copy in its sandbox."""
    runner = runner or SandboxedWorkflowRunner()
    if isinstance(runner, SandboxedWorkflowRunner):
        return replace(runner, restrictions=runner.restrictions.with_passthrough_modules("runlatch"))
    return runner
