"""The example and the manual's page, with real processes."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager

import pytest

from runlatch import Guard
from tests.support import ROOT, runlatch
from tests.temporal.rigs import pause_of, scheduled, until
from tests.test_docs import examples

pytestmark = pytest.mark.anyio


def environment(address):
    return {**os.environ, "TEMPORAL_ADDRESS": address}


@contextmanager
def killed_afterwards(folder, address, **variables):
    with subprocess.Popen(
        [sys.executable, "worker.py"], cwd=folder, env=environment(address) | variables
    ) as process:
        try:
            yield
        finally:
            process.kill()


async def test_a_worker_killed_mid_activity_and_again_in_a_pause_pays_each_invoice_once(rig, address):
    folder, bank = rig.folder, rig.folder / "bank.txt"
    for name in ("runlatch.yaml", "batch.py", "worker.py"):
        shutil.copy(ROOT / "examples/temporal" / name, folder)
    rig.guard = Guard.load(folder / "runlatch.yaml")
    payments = [{"invoice": "inv-1", "amount": 60}, {"invoice": "inv-2", "amount": 60}]
    handle = await rig.client.start_workflow(
        "PayBatch", args=["carol", payments], id=uuid.uuid4().hex, task_queue="payments"
    )

    with killed_afterwards(folder, address, BANK_SECONDS="600"):
        await until(lambda: bank.exists() and bank.read_text())
    assert rig.the_run().facts["tools"].get("pay", {"calls": 0})["calls"] == 0  # it died before the reply

    with killed_afterwards(folder, address):
        await pause_of(handle)
    assert bank.read_text().split() == ["inv-1"]

    request = await rig.request()
    assert runlatch("approve", request.id, "--as", "alice", cwd=folder).returncode == 0
    with killed_afterwards(folder, address):
        assert await handle.result() == [{"id": "pay-inv-1"}, {"id": "pay-inv-2"}]
    assert bank.read_text().split() == ["inv-1", "inv-2"]
    assert (await scheduled(handle)).count("runlatch.wait") == 1
    run = rig.the_run()
    assert (run.run.status, run.run.principal, run.facts["tools"]["pay"]["calls"]) == (
        "completed",
        "carol",
        2,
    )


async def test_the_example_in_the_manual_pauses_and_goes_on(rig, address):
    for _, title, code in examples(ROOT / "docs/temporal.md"):
        if title:
            (rig.folder / title).write_text(code)
    rig.guard = Guard.load(rig.folder / "runlatch.yaml")
    with subprocess.Popen(
        ["timeout", "100", sys.executable, "refunds.py"],
        cwd=rig.folder,
        env=environment(address),
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        await rig.answer()
        assert process.communicate()[0] == "3 refunds\n"


def test_a_missing_extra_names_the_command():
    code = "import sys; sys.modules['temporalio'] = None; import runlatch.integrations.temporal"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[temporal]"' in done.stderr.splitlines()[-1]
