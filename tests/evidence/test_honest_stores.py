"""Whatever the engine records must verify."""

from contextlib import closing

from runlatch.config.load import load_config
from runlatch.engine.inspection import inspect_store
from runlatch.engine.local import LocalEngine
from runlatch.scenarios.doors import PythonDoor
from tests.conformance.suite import conformance
from tests.evidence.story import export, verified


@conformance()
def test_what_a_scenario_leaves_behind_verifies(case, tmp_path):
    case.play(PythonDoor, tmp_path)
    with closing(LocalEngine(load_config(tmp_path / "runlatch.yaml"))) as engine:
        inspection = inspect_store(engine.tenant)
        assert inspection.faults == []
        assert verified(engine, export(engine)).records == inspection.records > 0
