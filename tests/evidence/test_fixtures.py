"""Bundles and stores of every kept format still open whole."""

import shutil

import pytest

from runlatch import Blocked, Guard
from runlatch.config.load import load_config
from runlatch.engine.inspection import inspect_store
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.reviews import ListRequests, ShowRequest
from runlatch.evidence.notes import parse_keys
from runlatch.evidence.verify import verify
from tests.evidence.story import done, export, pay, verified
from tests.fixtures.regenerate import HERE, regenerate
from tests.support import answer


@pytest.fixture(params=["kept", "regenerated"])
def folder(request, tmp_path):
    if request.param == "kept":
        return shutil.copytree(HERE, tmp_path / "kept")
    regenerate(tmp_path)
    return tmp_path


def test_the_bundles_verify(folder):
    bundles = list(folder.glob("bundle-*"))
    assert bundles
    for each in bundles:
        keys = parse_keys((each / "key.txt").read_text("utf-8"))
        earlier = {"earlier": (each / "earlier.checkpoint").read_text("utf-8")}
        for name, runs, answers in (("run.zip", 1, 1), ("period.zip", 6, 2)):
            with (each / name).open("rb") as file:
                found = verify(file, keys, earlier)
            assert (found.runs.count, found.reviews.count, len(found.consistent_with)) == (runs, answers, 1)


def test_the_stores_are_sound_and_their_runs_go_on(folder, clock):
    stores = list(folder.glob("store-*"))
    assert stores
    clock.advance(4 * 3600)
    for each in stores:
        with Guard(LocalEngine(load_config(each / "runlatch.yaml"), clock=clock)) as guard:
            engine, inspection = guard.engine, inspect_store(guard.engine.tenant)
            assert (inspection.faults, inspection.runs) == ([], 6)
            assert guard.run(agent="clerk", run_id="long").facts()["tools"]["look"]["calls"] == 130
            with pytest.raises(Blocked, match="A secret was read"):
                guard.run(agent="mailer", run_id="leak").call("send", {"to": "a@acme.example"}, done)
            [request] = engine.query(ListRequests())
            assert engine.query(ShowRequest(request=request.id)).frozen["amount"] == 500
            answer(guard, request.id)
            assert pay(guard.run(agent="clerk", run_id="waiting"), 500) == {"ok": True}
            assert verified(engine, export(engine)).reviews.count == 3
