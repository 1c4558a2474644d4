import uuid

from runlatch.scenarios.doors import PythonDoor
from tests.conformance.suite import conformance


@conformance()
def test_on_postgresql(case, tmp_path, url):
    case.play(PythonDoor, tmp_path, store=url, tenant=f"t{uuid.uuid4().hex}")
