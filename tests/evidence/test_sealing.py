"""The sealer, its keys, and checkpoints that are kept elsewhere."""

import io
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from runlatch.core.errors import Unavailable
from runlatch.engine import export as exporting
from runlatch.engine import sealer
from runlatch.engine.inspection import inspect_store
from runlatch.engine.operator.evidence import RotateSigningKey, Seal
from runlatch.engine.sealer import RUNS_AT_A_TIME
from runlatch.engine.tree import growing
from runlatch.evidence.failure import Unverified
from runlatch.evidence.notes import Checkpoint
from runlatch.evidence.verify import verify
from tests.evidence.story import (
    ADMIN,
    CONFIG,
    checkpoint,
    export,
    keys_of,
    look,
    on_both_stores,
    sql,
    verified,
)
from tests.support import make_guard


def test_each_record_is_sealed_once(guard):
    for number in range(RUNS_AT_A_TIME + 1):
        look(guard, f"run-{number}", calls=0)
    assert guard.engine.act(Seal(), ADMIN) == 2 * (RUNS_AT_A_TIME + 1)
    assert guard.engine.act(Seal(), ADMIN) == 0
    look(guard, "run-0")
    assert guard.engine.act(Seal(), ADMIN) == 3


@on_both_stores
def test_sealers_exports_and_checks_may_run_beside_agents(tmp_path, settings):
    guards, finished = [make_guard(tmp_path, CONFIG + settings) for _ in range(5)], Event()

    def act(guard, name):
        for number in range(40):
            look(guard, f"{name}-{number % 7}", calls=2)

    def seal(guard):
        kept = []
        while not finished.is_set():
            guard.engine.act(Seal(), ADMIN)
            kept.append(checkpoint(guard.engine))
        return kept

    def audit(engine):
        while not finished.is_set():
            assert inspect_store(engine.tenant).faults == []
            verified(engine, export(engine))

    with ThreadPoolExecutor(5) as pool:
        sealers, auditor = (
            [pool.submit(seal, each) for each in guards[:2]],
            pool.submit(audit, guards[2].engine),
        )
        try:
            list(pool.map(act, guards[3:], "ab"))
        finally:
            finished.set()
    auditor.result()
    kept = {note: note for each in sealers for note in each.result()}
    found = verified(guards[0].engine, export(guards[0].engine), **kept)
    assert (found.decisions, len(found.consistent_with)) == ({"allow": 160}, len(kept))
    for guard in guards:
        guard.close()


def test_records_that_a_crash_took_back_are_not_signed(guard, monkeypatch):
    def crash_first(tenant):
        sql(guard.engine, "DELETE FROM records WHERE id % 16 > 4")
        sql(guard.engine, "UPDATE runs SET seq = 4, head = ?", head)
        return growing(tenant)

    look(guard, "r")
    [(head,)] = guard.engine.tenant.store.query("SELECT head FROM runs")
    look(guard, "r")
    with monkeypatch.context() as patch:
        patch.setattr(sealer, "growing", crash_first)
        assert guard.engine.act(Seal(), ADMIN) == 0
    assert verified(guard.engine, export(guard.engine, run="r")).records == 4


def test_an_old_checkpoint_gets_its_proof_on_request(guard, monkeypatch):
    monkeypatch.setattr(exporting, "PROVED_CHECKPOINTS", 2)
    notes = []
    for number in range(5):
        look(guard, f"run-{number}")
        notes.append(checkpoint(guard.engine))
    bundle = export(guard.engine, run="run-0")
    assert len(verified(guard.engine, bundle, a=notes[2], b=notes[4]).consistent_with) == 2
    with pytest.raises(Unverified, match="Ask for an export with --checkpoint"):
        verified(guard.engine, bundle, old=notes[0])
    sizes = (Checkpoint.unverified(notes[0], "").size,)
    assert verified(guard.engine, export(guard.engine, run="run-0", checkpoints=sizes), old=notes[0])


@on_both_stores
def test_after_a_rotation_the_new_key_signs_and_the_old_checkpoints_hold(engine, guard, tmp_path):
    kept, earlier = checkpoint(engine), export(engine, run="batch")
    engine.act(RotateSigningKey(), ADMIN)
    look(guard, "later")
    new, old = keys_of(engine)
    assert verified(engine, export(engine), kept=kept).key == new
    assert verified(engine, earlier).key == old
    with pytest.raises(Unverified, match="another key"):
        verify(io.BytesIO(export(engine)), [old])
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*.signing-*")] == [0o600, 0o600]


def test_a_lost_signing_key_stops_no_agent_and_is_never_replaced_silently(engine, guard, tmp_path):
    next(tmp_path.rglob("*.signing-*")).unlink()
    look(guard, "later")
    with pytest.raises(Unavailable, match=r"signing key .* is missing"):
        export(engine, run="later")
    engine.act(RotateSigningKey(), ADMIN)
    assert verified(engine, export(engine)).runs.count == 5


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM leaves WHERE number = 2",
        "UPDATE leaves SET nodes = body WHERE number = 2",
        "UPDATE trees SET note = replace(note, 'time 1', 'time 2')",
        "DELETE FROM trees",
    ],
)
def test_a_changed_tree_is_never_signed(engine, change):
    sql(engine, change)
    with pytest.raises(Unavailable, match="store check"):
        engine.act(Seal(), ADMIN)
