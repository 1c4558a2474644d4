"""`store check`, `store backup` and `store prune`."""

import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import Mock

import pytest

from runlatch import AlreadyDone, Blocked, OutcomeUnknown
from runlatch.core.errors import InputError, NotFound
from runlatch.engine import retention
from runlatch.engine.inspection import inspect_store
from runlatch.engine.operator.containment import Kill
from runlatch.engine.operator.operations import Reconcile
from runlatch.engine.retention import prune
from runlatch.store.backup import back_up
from tests.evidence.story import (
    ADMIN,
    CONFIG,
    checkpoint,
    done,
    export,
    held,
    look,
    on_both_stores,
    pay,
    sql,
    times_out,
    verified,
)
from tests.support import answer, make_guard

DAY = 86_400
BATCH = "(SELECT key << 28 FROM runs WHERE id = 'batch')"


def count(engine, table):
    return engine.tenant.store.query(f"SELECT count(*) FROM {table}")[0][0]


@on_both_stores
def test_a_sound_store_is_counted(engine, guard):
    look(guard, "long", calls=300)
    found = inspect_store(engine.tenant)
    assert (found.faults, found.runs, found.records, found.leaves) == ([], 5, count(engine, "records"), 3)
    assert found.unsealed > 600


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (f"DELETE FROM records WHERE id = {BATCH} + 5", "Record 5 of run batch is missing"),
        (f"UPDATE records SET body = 'x' WHERE id = {BATCH} + 5", "Record 5 of run batch is malformed"),
        (
            f"UPDATE records SET body = CAST(replace(body, '45.25', '4') AS BLOB) WHERE id = {BATCH} + 4",
            "Record 4 of run batch was altered",
        ),
        (
            f"INSERT INTO records (id, at, kind, body) VALUES ({BATCH} + 13, 0, 'end', '')",
            "Record 13 of run batch was added",
        ),
        ("DELETE FROM runs WHERE id = 'mail'", "Run mail is missing"),
        ("UPDATE runs SET seq = 3, sealed = 3 WHERE id = 'batch'", "Record 4 of run batch was sealed"),
        ("UPDATE runs SET unsealed = 0 WHERE id = 'slow'", "hidden from the sealer"),
        ("UPDATE runs SET agent = 'other' WHERE id = 'slow'", "The row of run slow"),
        ("UPDATE leaves SET body = CAST(replace(body, 'mail', 'mall') AS BLOB)", "The leaf 1 of the tree"),
        ("DELETE FROM leaves WHERE number = 2", "not the 3 that the checkpoint signs"),
        ("DELETE FROM trees", "checkpoint is missing"),
        ("DELETE FROM suspensions", "kill switch is not as its records say, for tool:send"),
        ("UPDATE configs SET body = CAST(replace(body, '100.5', '900.5') AS BLOB)", "missing or was swapped"),
        ("UPDATE snapshots SET body = CAST(replace(body, '[127,', '[1,') AS BLOB)", "run's snapshot"),
    ],
)
def test_damage_is_named(engine, guard, change, fault):
    look(guard, "long", calls=130)
    engine.act(Kill(scope="tool", target="send"), ADMIN)
    sql(engine, change)
    assert fault in " ".join(inspect_store(engine.tenant).faults)


def test_a_backup_made_while_agents_run_restores(tmp_path):
    (restored := tmp_path / "restored").mkdir()
    with make_guard(tmp_path, CONFIG) as guard, ThreadPoolExecutor() as pool:
        look(guard, "first")
        kept = checkpoint(guard.engine)
        agents = [pool.submit(look, guard, f"run-{number}", 200) for number in range(2)]
        back_up(guard.engine.tenant.store, copy := restored / ".runlatch" / "runlatch.db")
        with pytest.raises(InputError, match="exists"):
            back_up(guard.engine.tenant.store, copy)
        assert [agent.result() for agent in agents] == [None, None]
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    for key in (tmp_path / ".runlatch").glob("*.key"):
        shutil.copy(key, copy.parent)
    with make_guard(restored, CONFIG) as guard:
        look(guard, "first")
        assert inspect_store(guard.engine.tenant).faults == []
        assert verified(guard.engine, export(guard.engine, run="first"), kept=kept).runs.first[0].calls == 2


def prune_all(guard, clock, days=30, **options):
    clock.advance(days * DAY)
    return prune(guard.engine.tenant, clock.now, **options)


@on_both_stores
def test_pruning_keeps_the_tree_whole_and_shows_in_a_period(engine, guard, clock):
    kept = checkpoint(engine)
    result = prune_all(guard, clock)
    assert (result.runs, result.kept) == (3, {"an unresolved incident": 1})
    look(guard, "new")
    found = verified(engine, export(engine), kept=kept)
    assert (found.pruned.first, [run.run for run in found.runs.first]) == (
        ["batch", "leak", "slow"],
        ["mail", "new"],
    )
    assert inspect_store(engine.tenant).faults == []
    assert count(engine, "records") == found.records
    assert [count(engine, table) for table in ("operations", "series_rows", "pruning", "answers")] == [
        0,
        0,
        0,
        1,
    ]
    assert engine.tenant.store.query("SELECT DISTINCT run FROM signals") == [("mail",)]
    with pytest.raises(NotFound, match="was pruned"):
        export(engine, run="batch")


def test_a_dry_run_deletes_nothing(engine, guard, clock):
    records = count(engine, "records")
    preview = prune_all(guard, clock, dry_run=True)
    assert (preview.runs, count(engine, "records")) == (3, records)
    assert prune_all(guard, clock) == preview


def test_a_run_that_was_active_lately_stays(guard, clock):
    look(guard, "old")
    look(guard, "revisited")
    clock.advance(30 * DAY)
    look(guard, "revisited")
    assert prune(guard.engine.tenant, clock.now - 1000).runs == 1
    assert verified(guard.engine, export(guard.engine, run="revisited")).runs.first[0].calls == 2


def test_a_window_can_still_be_filled_after_pruning(guard, clock, tmp_path):
    pay(guard.run(run_id="r"), 60)
    assert prune_all(guard, clock, days=0.9).kept == {"a window that counts it": 1}
    changed = CONFIG.replace("per: agent", "per: tenant").replace("> 10000", "> 100")
    with make_guard(tmp_path, changed, clock) as other, pytest.raises(Blocked, match="daily-cap"):
        pay(other.run(), 60)


@on_both_stores
def test_an_open_request_and_an_unsettled_operation_keep_their_runs(tmp_path, clock, settings):
    with make_guard(tmp_path, f"{CONFIG}approval_ttl: 90d\n{settings}", clock) as guard:
        request = held(lambda: pay(guard.run(run_id="asks"), 500))
        with suppress(TimeoutError):
            pay(guard.run(run_id="lost"), 5, times_out)
        assert prune_all(guard, clock).kept == {"an open request": 1, "an unsettled operation": 1}
        answer(guard, request)
        assert pay(guard.run(run_id="asks"), 500) == {"ok": True}
        with pytest.raises(OutcomeUnknown):
            pay(guard.run(), 5)


@on_both_stores
def test_a_declared_identity_is_not_paid_twice_after_its_run_is_pruned(guard, clock):
    guard.run(run_id="first").call("refund", {"invoice": "inv-18"}, done)
    assert prune_all(guard, clock).runs == 1
    with pytest.raises(AlreadyDone) as refusal:
        guard.run(run_id="second").call("refund", {"invoice": "inv-18"}, done)
    with pytest.raises(NotFound, match="was pruned"):
        guard.engine.act(Reconcile(operation=refusal.value.operation_id, effect="absent"), ADMIN)
    assert verified(guard.engine, export(guard.engine)).attested["operations"] == 1


def test_a_pruned_run_cannot_start_again_without_its_facts(guard, clock):
    run = guard.run(run_id="r")
    run.call("secret_read", {}, done)
    prune_all(guard, clock)
    for again in (run, guard.run(run_id="r", agent="other")):
        with pytest.raises(Blocked, match="was pruned"):
            again.call("send", {"to": "a@acme.example"}, done)


@on_both_stores
def test_a_pruning_that_was_cut_short_is_finished_by_the_next(guard, clock, monkeypatch):
    look(guard, "long", calls=600)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(retention, "time", Mock(sleep=Mock(side_effect=KeyboardInterrupt)))
        prune_all(guard, clock)
    assert count(guard.engine, "records") == 202
    assert inspect_store(guard.engine.tenant).faults == []
    prune_all(guard, clock)
    assert count(guard.engine, "records") == 0


def test_another_tenant_is_left_alone(guard, clock, tmp_path):
    with make_guard(tmp_path, CONFIG.replace("acme", "other"), clock) as other:
        for each in (guard, other):
            pay(each.run(run_id="r"), 5)
        assert prune_all(guard, clock).runs == 1
        assert verified(other.engine, export(other.engine, run="r")).records == 3
        assert count(other.engine, "operations") == 1
