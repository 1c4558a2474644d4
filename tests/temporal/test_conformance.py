"""Each step of a scenario is a workflow that has inherited the run, on one worker for all scenarios."""

import asyncio
import json
import threading
import uuid

import pytest
from anyio.from_thread import start_blocking_portal
from temporalio import activity
from temporalio.client import Client, Interceptor, OutboundInterceptor, WorkflowFailureError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from runlatch import Guard
from runlatch.integrations.temporal import RunlatchPlugin, refusal_of
from runlatch.integrations.temporal.messages import Header
from runlatch.scenarios.doors import Door, PythonDoor, Told
from tests.conformance.suite import EVERYTHING, SCENARIOS, Case, conformance
from tests.temporal.flows import Step, Steps

GATES = {"prompt": "prompt", "observe": "observe", "output": "step_output", "checkpoint": "policy_gate"}


class Stage(Interceptor):
    """The worker, and what the scenario in hand has put behind it."""

    def __init__(self, address, portal):
        self.address, self.portal, self.queue = address, portal, uuid.uuid4().hex
        self.guard = Guard(self)  # the engine's methods are the current scenario's
        self.engine = self.run = self.tool = None

    def __getattr__(self, name):
        if name not in ("open", "admit", "settle", "check", "read"):
            raise AttributeError(name)
        return lambda message: getattr(self.engine, name)(message)

    def intercept_client(stage, next):
        class InRun(OutboundInterceptor):
            async def start_workflow(self, input):
                input.headers = Header(run=stage.run).added_to(input.headers)
                return await super().start_workflow(input)

        return InRun(next)

    def activity(self, name):
        @activity.defn(name=name)
        async def tool(arguments: dict):
            return await self.tool()

        return tool

    async def worker(self):
        self.client = await Client.connect(self.address, interceptors=[self])
        names = {name for scenario in SCENARIOS for name in Case(scenario, False).tools}
        return Worker(
            self.client,
            task_queue=self.queue,
            workflows=[Steps],
            build_id="test",
            activities=[self.activity(name) for name in names],
            plugins=[RunlatchPlugin(self.guard)],
            workflow_runner=UnsandboxedWorkflowRunner(),  # for speed; the other tests use the sandbox
        )

    async def take(self, step):
        try:
            [result] = await self.client.execute_workflow(
                Steps.run, [step], id=uuid.uuid4().hex, task_queue=self.queue, request_eager_start=True
            )
        except WorkflowFailureError as failed:
            refusal = refusal_of(failed.cause)
            return Told(refusal.for_agent, True) if refusal else Told(str(failed.cause.cause or failed.cause))
        return Told(result if isinstance(result, str) else json.dumps(result))


@pytest.fixture(scope="module")
def stage(address):
    with start_blocking_portal() as portal:
        stage = Stage(address, portal)
        with portal.wrap_async_context_manager(portal.call(stage.worker)):
            yield stage


class TemporalDoor(Door):
    def __init__(self, stage, setting):
        super().__init__(setting)
        self.stage, stage.engine = stage, setting.engine
        self.started, self.unfinished = {}, {}

    def start(self, run, script):
        stage, entered, finished = self.stage, threading.Event(), asyncio.Event()

        async def tool():
            script.runs += 1
            entered.set()
            await finished.wait()
            if (error := script.exception()) is not None:
                raise error
            return script.result

        stage.run, stage.tool = run, tool
        stage.guard._helpers.clear()
        stage.guard._helpers.update(PythonDoor(self.setting).guard(script)._helpers)
        program = self.setting.engine.tenant.program
        step = Step(script.tool, [script.arguments], attempts=1)
        step.timeout = program.tools.get(script.tool, program.undeclared).deadline / 1000
        step.options = {"wait": False, "step": script.step, "operation_id": self.name(run, script)}
        told = stage.portal.start_task_soon(stage.take, step)
        told.add_done_callback(lambda _: entered.set())
        entered.wait()
        self.started[id(script)] = finished, told
        return told.result() if told.done() else Told()

    def finish(self, run, script):
        finished, told = self.started.pop(id(script))
        self.stage.portal.call(finished.set)
        if (script.error is None and not told.result().refused) or "already done" in told.result().text:
            self.unfinished.pop(self.key(run, script), None)
        return told.result()

    def call(self, run, script):
        self.start(run, script)
        return self.finish(run, script)

    def key(self, run, script):
        return run.id, script.tool, repr(script.arguments)

    def name(self, run, script):
        """A call that is made again before it has succeeded is Temporal's retry of one activity."""
        return script.operation_id or self.unfinished.setdefault(self.key(run, script), uuid.uuid4().hex)

    def gate(self, run, kind, content, step):
        self.stage.run = run
        arguments = [step] if kind == "checkpoint" else [content]
        gate = Step(
            GATES[kind], arguments, {"step": step} if kind == "output" else {}, options={"wait": False}
        )
        return self.stage.portal.call(self.stage.take, gate)

    def close(self):
        for finished, told in self.started.values():
            self.stage.portal.call(finished.set)
            told.result()


@conformance(carries=EVERYTHING - {"long"})  # for time alone
def test_conformance(case, stage, tmp_path):
    case.play(lambda setting: TemporalDoor(stage, setting), tmp_path)
