"""Plays the scenarios in this folder through a door, on a store.

class MyDoor(Door):
    def call(self, run, script): ...

@conformance(carries={"error", "runs"})
def test_my_door(case, tmp_path):
    case.play(MyDoor, tmp_path)
"""

import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from runlatch.config.load import load_config
from runlatch.engine.local import LocalEngine
from runlatch.scenarios import steps
from runlatch.scenarios.doors import Clock, Setting
from runlatch.scenarios.files import Scenario, read_scenarios
from runlatch.scenarios.play import play

SCENARIOS = read_scenarios([Path(__file__).parent / "scenarios"])
LONG = 8  # calls

# What a scenario may need of a door, beside plain calls in one run.
EVERYTHING = frozenset(
    {
        *("prompt", "observe", "output", "checkpoint"),  # Door.gate
        "start",  # Door.start and Door.finish
        "wait",  # its engine reads `setting.clock`
        "runs",  # several runs or agents
        *("principal", "workflow", "step", "operation_id", "credential", "look_up"),
        "error",  # a tool that fails, with an unknown outcome
        "error_type",  # the class of the error reaches the guard: NotExecuted, `definite_errors`
        "withhold",  # it keeps a result from the agent
        "release",  # it hands over a held result after approval, without running the tool again
        "odd_calls",  # it lets undeclared tools and mistyped arguments reach the guard
        "long",  # more than LONG calls
    }
)


def needs(scenario):
    found, calls = set(), 0
    for step in (scenario.owner, *(step for _, step in scenario.steps)):
        found.add(type(step).__name__.lower())
        found |= {key for key in EVERYTHING if getattr(step, key, None)}
        calls += getattr(step, "repeat", 0)
        if step is not scenario.owner and (step.run or step.agent):
            found.add("runs")
        if getattr(step, "error", None) not in (None, "TimeoutError"):
            found.add("error_type")
        if isinstance(step, steps.Call | steps.Finish):
            expect = step.expected
            if expect.decision in ("block", "require_approval") and expect.gate == "tool_result":
                found.add("withhold")
            if expect.decision == "allow" and expect.ran is False:
                found.add("release")
            if {"undeclared_tool", "invalid_argument", "rule_error"} & set(expect.reason_codes):
                found.add("odd_calls")
    return (found | ({"long"} if calls > LONG else set())) & EVERYTHING


@dataclass
class Case:
    scenario: Scenario
    moves_clock: bool

    @property
    def tools(self):
        """The names of the tools that it calls."""
        called = (
            getattr(step, "call", None) or getattr(step, "start", None) for _, step in self.scenario.steps
        )
        return sorted(set(filter(None, called)))

    def play(self, make_door, folder, **settings):
        """Writes folder/runlatch.yaml, with `settings` such as store= or tenant=, and plays."""
        for policy in self.scenario.file.parent.glob(f"{self.scenario.file.stem}.*.yaml"):
            shutil.copy(policy, folder)
        path = Path(folder, "runlatch.yaml")
        path.write_text(self.scenario.source.text + (yaml.safe_dump(settings) if settings else ""), "utf-8")
        config, clock = load_config(path), Clock() if self.moves_clock else None
        with (
            closing(LocalEngine(config, clock=clock)) as engine,
            closing(make_door(Setting(engine, clock, path))) as door,
        ):
            failure = play(self.scenario, config.rulebook, door)
        if failure is not None:
            pytest.fail("\n".join(failure.lines()), pytrace=False)


def conformance(carries=EVERYTHING, files=(), every=1):
    """Gives a test the parameter `case`, for each scenario that a door which `carries` these can play.

    A slow door may narrow them to some `files`, by stem, or to one in `every`.
    """
    assert set(carries) <= EVERYTHING, set(carries) - EVERYTHING
    chosen = [s for s in SCENARIOS if needs(s) <= set(carries) and (not files or s.file.stem in files)][
        ::every
    ]
    assert chosen
    cases = [pytest.param(Case(s, "wait" in carries), id=f"{s.file.stem}: {s.name}") for s in chosen]
    return pytest.mark.parametrize("case", cases)
