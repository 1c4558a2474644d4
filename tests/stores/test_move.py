import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from runlatch import ApprovalRequired, Blocked, Guard, Unavailable
from runlatch.core.errors import InputError
from runlatch.engine.operator.trail import ListRuns
from runlatch.store.move import move_store
from runlatch.store.opening import open_store
from tests.postgres import PASSWORD, database
from tests.stores.conftest import CONFIG
from tests.stores.relay import Relay
from tests.support import answer, make_guard, runlatch


@pytest.fixture
def source(tmp_path):
    with make_guard(tmp_path, CONFIG) as guard:
        guard.run(run_id="first").call("wire", {"amount": 1990}, dict)
        yield guard


def path_of(guard):
    return guard.engine.tenant.config.store


def test_everything_arrives_and_the_evidence_goes_on(source, tmp_path):
    def command(*arguments):
        done = runlatch(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with pytest.raises(ApprovalRequired) as held:
        source.run(run_id="held").call("pay", {"amount": 4000}, pytest.fail)
    (tmp_path / "key.txt").write_text(command("evidence", "key"))
    (tmp_path / "before.txt").write_text(command("evidence", "checkpoint"))
    url = database()
    printed = command("store", "move", url)
    assert PASSWORD not in printed
    with closing(sqlite3.connect(path_of(source))) as old, closing(open_store(url)) as new:
        tables = new.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        assert len(tables) > 20
        for (table,) in tables:
            select = f"SELECT * FROM {table}"
            assert set(new.query(select)) == set(old.execute(select)), table
    lines = [line for line in printed.splitlines() if line.startswith("  ")]
    settings = "".join(f"  {line}\n" for line in lines).replace("${RUNLATCH_STORE}", url)
    with make_guard(tmp_path, settings + CONFIG) as moved:
        with pytest.raises(Blocked, match="daily-cap"):
            moved.run().call("wire", {"amount": 11}, pytest.fail)
        answer(moved, held.value.request_id)
        moved.run(run_id="held").call("pay", {"amount": 4000}, dict)
    command("evidence", "export", "held", "-o", "after.zip")
    command("evidence", "verify", "after.zip", "--key", "key.txt", "--checkpoint", "before.txt")
    command("store", "check")


def test_the_file_admits_nothing_afterwards_and_loses_no_racing_call(source, tmp_path):
    ran, refusals, url = [], [], database()

    def agent():
        try:
            while True:
                source.run(run_id="busy").call("mail", {"n": len(ran)}, lambda n: ran.append(n))
        except Blocked as refusal:
            refusals.append(refusal.reason)

    racer = threading.Thread(target=agent, daemon=True)
    racer.start()
    assert runlatch("store", "move", url, cwd=tmp_path).returncode == 0
    racer.join(60)
    assert "it was moved to postgresql://127.0.0.1" in refusals[0]
    for attempt in (
        lambda: Guard.load(tmp_path / "runlatch.yaml"),
        lambda: move_store(path_of(source), database()),
    ):
        with pytest.raises((Unavailable, InputError), match="was moved to"):
            attempt()
    with make_guard(tmp_path, f"    store: {url}{CONFIG}") as moved:
        assert moved.engine.query(ListRuns())[0].calls == len(ran) > 0


def test_a_key_that_was_given_out_is_not_given_again(source, tmp_path):
    with closing(sqlite3.connect(path_of(source))) as old, old:
        old.execute("UPDATE sqlite_sequence SET seq = 41 WHERE name = 'runs'")  # as after pruning
    move_store(path_of(source), url := database())
    with make_guard(tmp_path, f"    store: {url}{CONFIG}") as moved:
        moved.run().call("read", {}, dict)
        assert moved.engine.query(ListRuns())[0].cursor == 42


def test_a_database_that_is_not_empty_is_refused(source, guard_on, url):
    guard_on(url)
    with pytest.raises(InputError, match="holds a store already"):
        move_store(path_of(source), url)
    assert source.run().call("read", {}, dict) == {}


@pytest.mark.parametrize(
    ("cut_at", "is_retired"), [(b'COPY "operations"', False), (b"Q\0\0\0\x0bCOMMIT", True)]
)
def test_a_move_that_is_cut_short_is_finished_by_another(source, cut_at, is_retired):
    with closing(Relay(database())) as relay:
        relay.cut_at = cut_at
        with pytest.raises(Unavailable):
            move_store(path_of(source), relay.url)
        relay.cut_at, ran = None, []
        with suppress(Blocked):
            source.run().call("read", {}, lambda: ran.append(1))
        assert bool(ran) != is_retired
        assert move_store(path_of(source), relay.url)[1]["runs"] == 1 + len(ran)
        with pytest.raises(InputError, match="was moved to"):
            move_store(path_of(source), relay.url)


@pytest.mark.parametrize(
    ("store", "url", "message"),
    [
        ("absent.db", "postgresql://127.0.0.1/absent", "nothing to move"),
        ("absent.db", "other.db", "must start with postgresql://"),
        ("postgresql://127.0.0.1/absent", "postgresql://127.0.0.1/absent", "must name the SQLite file"),
    ],
)
def test_what_cannot_be_moved(tmp_path, store, url, message):
    (tmp_path / "runlatch.yaml").write_text(f"    store: {store}{CONFIG}")
    done = runlatch("store", "move", url, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["runlatch.yaml"]
