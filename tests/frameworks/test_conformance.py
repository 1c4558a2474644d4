import re

import pytest

from runlatch.core.values import native
from runlatch.scenarios.doors import PythonDoor, ScriptedError, Told
from tests.conformance.suite import EVERYTHING, conformance
from tests.frameworks.rigs import ADK, LangChain, Loose, OpenAI, PydanticAI

ADVICE = re.compile("tell the user|Correct the call|Treat it as a success")  # one ends each refusal


class FrameworkDoor(PythonDoor):
    """Each call is one turn of a real agent. The other gates are the run's own, as they are for users."""

    def __init__(self, setting, kind):
        super().__init__(setting)
        self.kind, self.rigs = kind, {}

    def call(self, run, script):
        rig = self.rigs.setdefault(run.id, self.kind(None, []))
        rig.guard, rig.tools = self.guard(script), [Loose(script.tool, script.perform)]
        rig.options = {"run_id": run.id} | {
            name: getattr(run, name) for name in ("agent", "principal", "workflow")
        }
        try:
            outcome = rig.ask("", [(script.tool, native(script.arguments))])
        except ScriptedError as error:
            return Told(repr(error))
        if outcome.paused:
            return Told(rig.messages[0], refused=True)
        text = outcome.results[-1]
        return Told(text, refused=bool(ADVICE.search(text)))


@pytest.mark.parametrize("kind", [LangChain, OpenAI, PydanticAI, ADK])
@conformance(EVERYTHING - {"operation_id", "step", "start", "long"})
def test_conformance(kind, case, tmp_path):
    case.play(lambda setting: FrameworkDoor(setting, kind), tmp_path, store=":memory:")
