"""Plays a scenario: the agent's steps go through a door, and the operator's straight to the engine."""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from runlatch.config.settings import Config
from runlatch.core.errors import Denied, InputError, NotFound, suggestion
from runlatch.core.program import Program
from runlatch.core.records import Actor, Judged, Link, Requested
from runlatch.core.rulebook import Rulebook, millis
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator import containment, incidents, operations, reviews, sweep, trail
from runlatch.engine.protocol import Act, RunRef
from runlatch.scenarios import steps
from runlatch.scenarios.doors import Clock, Door, GateKind, PythonDoor, Script, Setting, Told
from runlatch.scenarios.expectations import Mismatch, check_facts, check_step
from runlatch.scenarios.files import Scenario

OPERATOR = "operator"


class Failure(NamedTuple):
    file: str
    line: int
    expected: str
    actual: str
    details: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        heading = f"{self.file}:{self.line}"
        return [heading, f"expected: {self.expected}", f"actual:   {self.actual}", *self.details]


def play_in_memory(scenario: Scenario, config: Config) -> Failure | None:
    """Plays on a store of its own, with nobody to notify."""
    apart, clock = Config(rulebook=config.rulebook, store=":memory:"), Clock()
    with closing(LocalEngine(apart, clock=clock)) as engine:
        return play(scenario, config.rulebook, PythonDoor(Setting(engine, clock)))


def play(scenario: Scenario, rulebook: Rulebook, door: Door) -> Failure | None:
    """The first step that does not go as expected, if any."""
    stage = _Stage(scenario.owner, rulebook, door)
    for line, step in scenario.steps:
        try:
            stage.take(step)
        except Mismatch as miss:
            return Failure(str(scenario.file), line, miss.expected, miss.actual, miss.details)
        except InputError as error:
            return Failure(str(scenario.file), line, "a step that can be taken", str(error))
    return None


def _numbered(value: Any, number: int) -> Any:
    if isinstance(value, dict):
        return {name: _numbered(item, number) for name, item in value.items()}
    if isinstance(value, list):
        return [_numbered(item, number) for item in value]
    return value.replace("{n}", str(number)) if isinstance(value, str) else value


def _require(expected: object, actual: object) -> None:
    if expected != actual:
        raise Mismatch(str(expected), str(actual))


class _Stage:
    def __init__(self, owner: steps.Step, rulebook: Rulebook, door: Door) -> None:
        self.rulebook, self.door, self.engine = rulebook, door, door.setting.engine
        self.first = RunRef(
            id=owner.run or "run",
            agent=owner.agent or "agent",
            principal=owner.principal,
            workflow=owner.workflow,
        )
        self.runs = {self.first.id: self.first}
        self.read_up_to: dict[str, int] = defaultdict(int)
        self.requests: dict[str, list[str]] = defaultdict(list)
        self.in_flight: dict[tuple[str, str], deque[Script]] = defaultdict(deque)

    @cached_property
    def program(self) -> Program:
        return Program(self.rulebook)

    def take(self, step: steps.Step) -> None:
        run = self._run_of(step)
        match step:
            case steps.Call() | steps.Start():
                self._calls(run, step)
            case steps.Finish():
                self._finish(run, step)
            case steps.Prompt():
                self._gate(run, step, "prompt", step.prompt)
            case steps.Observe():
                self._gate(run, step, "observe", step.observe)
            case steps.Output():
                self._gate(run, step, "output", step.output, step.step)
            case steps.Checkpoint():
                self._gate(run, step, "checkpoint", None, step.checkpoint)
            case steps.Approve():
                answer = reviews.Answer(request=self._request(run, step), approved=True, more=step.more)
                self._act(answer, step.approve, step.expect)
            case steps.Reject():
                self._act(
                    reviews.Answer(request=self._request(run, step), approved=False), step.reject, step.expect
                )
            case steps.Kill():
                self.engine.act(
                    containment.Kill(**self._scope(run, step.kill, step.tool)), Actor(name=OPERATOR)
                )
            case steps.Revive():
                revival = containment.Revive(**self._scope(run, step.revive, step.tool))
                self.engine.act(revival, Actor(name=OPERATOR))
            case steps.Reconcile():
                self._reconcile(run, step)
            case steps.Wait():
                assert self.door.setting.clock is not None
                self.door.setting.clock.now += millis(step.wait)
                self.engine.act(sweep.Sweep(), Actor(name=OPERATOR))
            case steps.Facts():
                timeline = self._timeline(run)
                check_facts(step.facts, timeline.facts if timeline else {}, self.program)
            case steps.Status():
                timeline = self._timeline(run)
                _require(step.status, timeline.run.status if timeline else "The run has not started.")
            case steps.Requests():
                rows = (
                    self.engine.query(reviews.ShowRequest(request=name)) for name in self.requests[run.id]
                )
                _require(", ".join(step.requests) or "none", ", ".join(row.status for row in rows) or "none")
            case steps.Incidents():
                _require(step.incidents, len(self.engine.query(incidents.ListIncidents(limit=1000))))

    def _run_of(self, step: steps.Step) -> RunRef:
        """A step that names another agent, and no run, is in a run of that agent's name."""
        name = step.run or (self.first.id if step.agent in (None, self.first.agent) else str(step.agent))
        given = {key: value for key in ("agent", "principal", "workflow") if (value := getattr(step, key))}
        run = replace(self.runs.get(name, self.first), id=name, **given)
        self.runs.setdefault(name, run)
        return run

    def _timeline(self, run: RunRef) -> trail.Timeline | None:
        try:
            return self.engine.query(trail.ShowRun(run=self.door.run_id(run), after=self.read_up_to[run.id]))
        except NotFound:
            return None

    def _new_links(self, run: RunRef) -> list[Link]:
        links: list[Link] = []
        while (timeline := self._timeline(run)) and timeline.links:
            links += timeline.links
            self.read_up_to[run.id] = links[-1].seq
            if links[-1].seq >= timeline.run.records:
                break
        return links

    def _check(self, run: RunRef, step: steps.AgentStep, told: Told, runs: int = 0) -> None:
        records = [link.record for link in self._new_links(run)]
        self.requests[run.id] += [record.request for record in records if isinstance(record, Requested)]
        check_step(step.expected, [record for record in records if isinstance(record, Judged)], told, runs)

    def _calls(self, run: RunRef, step: steps.Call | steps.Start) -> None:
        tool = step.call if isinstance(step, steps.Call) else step.start
        # A misspelt tool is blocked too, and would pass for the block that the scenario is about.
        says_so = "undeclared_tool" in step.expected.reason_codes or "undeclared-tool" in step.expected.rules
        if tool not in self.rulebook.tools and not says_so:
            advice = "To test such a call, expect the reason code undeclared_tool."
            raise Mismatch(
                "a declared tool", f"{tool} is not declared.{suggestion(tool, self.rulebook.tools)}", advice
            )
        for number in range(1, step.repeat + 1):
            given: list[Any] = [step.arguments, step.operation_id]
            arguments, name = _numbered(given, number) if step.repeat > 1 else given
            script = Script(
                tool,
                arguments,
                operation_id=name,
                step=step.step,
                credential=step.credential,
                look_up=step.look_up,
            )
            carry: Callable[[RunRef, Script], Told] = self.door.start
            if isinstance(step, steps.Call):
                script.result, script.error, carry = step.result, step.error, self.door.call
            told = carry(run, script)
            try:
                self._check(run, step, told, script.runs)
            except Mismatch as miss:
                miss.actual += f", at call {number:,} of {step.repeat:,}" if step.repeat > 1 else ""
                raise
            if isinstance(step, steps.Start) and not told.refused:
                self.in_flight[run.id, tool].append(script)

    def _finish(self, run: RunRef, step: steps.Finish) -> None:
        if not (started := self.in_flight[run.id, step.finish]):
            raise Mismatch(f"a call of {step.finish} in flight", "none")
        script = started.popleft()
        script.result, script.error = step.result, step.error
        self._check(run, step, self.door.finish(run, script))

    def _gate(
        self, run: RunRef, step: steps.AgentStep, kind: GateKind, content: Any, name: str | None = None
    ) -> None:
        self._check(run, step, self.door.gate(run, kind, content, name))

    def _request(self, run: RunRef, step: steps.Review) -> str:
        made = self.requests[run.id]
        if len(made) < (step.request or 1):
            raise Mismatch("a request to answer", f"The run {run.id} has made {len(made)}.")
        return made[(step.request or 0) - 1]

    def _act(self, act: Act[Any], name: str, expected: str, success: str | None = None) -> None:
        try:
            reply = self.engine.act(act, Actor(name=name))
        except Denied as denial:
            if expected != "denied":
                raise Mismatch(expected, f"denied: {denial}") from None
        else:
            _require(expected, success or reply)

    def _scope(self, run: RunRef, scope: steps.Scope, tool: str | None) -> dict[str, Any]:
        if scope == "all":
            return {"scope": "tenant"}
        return {
            "scope": scope,
            "target": {"run": self.door.run_id(run), "agent": run.agent, "tool": tool}[scope],
        }

    def _reconcile(self, run: RunRef, step: steps.Reconcile) -> None:
        unsettled = [
            each
            for each in self.engine.query(operations.ListUnsettled())
            if each.run == self.door.run_id(run)
        ]
        if not unsettled:
            raise Mismatch("an unsettled write to reconcile", f"The run {run.id} has none.")
        oldest = min(unsettled, key=lambda each: each.ticket)
        act = operations.Reconcile(operation=oldest.call.operation, effect=step.reconcile)
        self._act(act, OPERATOR, step.expect, "reconciled")
