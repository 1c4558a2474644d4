"""Schemathesis drives every route from the API's own description."""

import subprocess

import pytest

from runlatch import ApprovalRequired
from runlatch.server.api import ENDPOINTS
from tests.server.serving import serving
from tests.support import BIN, ROOT

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    reference = (ROOT / "benchmarks/reference.yaml").read_text()
    with serving(tmp_path_factory.mktemp("openapi"), reference) as server:
        with server.guard("payments") as guard, guard.run() as run, pytest.raises(ApprovalRequired):
            for number in range(10):  # so that the listings have something to describe
                run.call(
                    "payment_submit", {"beneficiary_id": f"b{number}", "amount": 450.5}, lambda **_: "ok"
                )
        yield server


def test_the_description_has_every_route(server):
    with server.client() as client:
        document = client.get("/openapi.json").json()
    assert set(document["paths"]) == set(ENDPOINTS)
    assert "decision" in document["components"]["schemas"]["Verdict"]["required"]


@pytest.mark.parametrize("role", ["agent", "admin"])
def test_schemathesis_finds_no_fault(server, role):
    paths = [f"--include-path={path}" for path, endpoint in ENDPOINTS.items() if role in endpoint.roles]
    options = f"--checks {CHECKS} --phases fuzzing --max-examples 12 --seed 1 --generation-database none"
    header = f"Authorization: Bearer {server.token('agent', role)}"
    command = [
        BIN / "schemathesis",
        "run",
        f"{server.url}/openapi.json",
        "-H",
        header,
        *options.split(),
        *paths,
    ]
    done = subprocess.run(
        [*command, "--suppress-health-check=all"], cwd=server.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(paths)}" in done.stdout
    assert not server.events("internal_error")
