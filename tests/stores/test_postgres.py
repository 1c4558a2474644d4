"""The store's own promises: the same answers as SQLite, and failures that are closed and brief."""

import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from runlatch import Blocked, Refused, Unavailable
from runlatch.core.errors import InputError
from runlatch.engine.operator.trail import ShowRun
from runlatch.store.base import transaction, write
from runlatch.store.opening import open_store
from runlatch.store.postgres import session
from runlatch.store.postgres.store import TRANSACTIONS
from tests.postgres import PASSWORD, database, shared_server
from tests.stores.relay import Relay


@pytest.fixture
def store(url):
    with closing(open_store(url)) as opened:
        yield opened


@pytest.fixture
def relay(url):
    with closing(Relay(url)) as started:
        yield started


def test_statements_mean_what_they_mean_on_sqlite(store):
    sql = (
        "SELECT 'why?', 'it''s 100%?', ? % 7, ? || '%s', ?, ?, (SELECT sum(n) FROM (SELECT ? AS n) t),"
        " (SELECT avg(n) FROM (SELECT ? AS n) t), CAST(? AS BIGINT) << 28 -- or not?"
    )
    values = (2**62, "é?", b"\0\\x\xff", None, 2**53 + 1, 3, 2**30)
    assert repr(store.query(sql, values)) == repr(open_store(":memory:").query(sql, values))
    assert store.query("SELECT 1 FROM runs WHERE id = ?", ["a\0b"]) == []


def test_text_sorts_by_its_bytes_in_any_locale():
    server = shared_server()
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE english TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
    with closing(open_store(server.url("english"))) as store:
        write(store, [], [("INSERT INTO tenants VALUES (?, '')", [name]) for name in "aBé_"])
        assert store.query("SELECT name FROM tenants ORDER BY name") == [(name,) for name in "B_aé"]


def test_a_batch_larger_than_the_sockets_buffers(store):
    blob = bytes(range(256)) * 1024
    with transaction(store, []) as begun:
        assert begun.read(*[("SELECT ?", [blob])] * 40) == [[(blob,)]] * 40
        assert begun.read(*[(f"SELECT {n}", ()) for n in range(300)]) == [[(n,)] for n in range(300)]


def test_a_failed_write_commits_none_and_quotes_no_row(store):
    insert = ("INSERT INTO tenants VALUES (?, '')", ["twice"])
    for _ in range(TRANSACTIONS + 1):
        with pytest.raises(Unavailable, match="duplicate key") as failure:
            write(store, [("a", True)], [insert, insert])
    assert "twice" not in str(failure.value)
    assert store.query("SELECT 1 FROM tenants WHERE name = 'twice'") == []


def test_reads_and_the_clock_follow_the_lock(store):
    select = ("SELECT name FROM tenants WHERE name = 'late'", ())
    with ThreadPoolExecutor(1) as pool, transaction(store, [("a", False)]) as first:
        store.begin([("a", False)]).rollback()
        waiting = pool.submit(store.begin, [("a", True)], [select])
        while not store.query("SELECT 1 FROM pg_locks WHERE NOT granted"):
            time.sleep(0.01)
        released = store.now()
        first.commit([("INSERT INTO tenants VALUES ('late', '')", ())], durable=False)
    waiting.result().rollback()
    assert waiting.result().results == [[("late",)]]
    assert waiting.result().now >= released


def test_a_lock_that_is_kept_blocks_calls(guard_on, url, store, monkeypatch):
    monkeypatch.setattr(session, "_SETTINGS", session._SETTINGS.replace("= 10000", "= 200"))
    guard = guard_on(url)
    with transaction(store, [(guard.engine.tenant.lock, True)]), pytest.raises(Blocked, match="lock timeout"):
        guard.run().call("read", {}, pytest.fail)
    assert guard.run().call("read", {}, dict) == {}


def test_a_frozen_server_blocks_calls(guard_on, relay, monkeypatch):
    run = guard_on(relay.url).run()
    relay.frozen = True
    with monkeypatch.context() as patch, pytest.raises(Blocked, match="has not answered"):
        patch.setattr(session, "SILENCE_TIMEOUT", 0.1)
        run.call("read", {}, pytest.fail)
    relay.frozen = False
    assert run.call("read", {}, dict) == {}


@pytest.mark.parametrize(
    ("cut_at", "counted"), [(b'"kind":"decision"', 0), (b"C\0\0\0\x0bCOMMIT", 1)], ids=["request", "reply"]
)
def test_a_commit_that_is_cut_is_no_success_and_is_not_sent_again(guard_on, relay, cut_at, counted):
    guard = guard_on(relay.url)
    run = guard.run()
    run.call("pay", {"amount": 1}, dict)
    relay.cut_at = cut_at
    with pytest.raises(Blocked, match="cannot be used"):
        run.call("pay", {"amount": 2}, pytest.fail)
    relay.cut_at = None
    assert guard.engine.query(ShowRun(run=run.id)).run.calls == 1 + counted


def test_a_restart_fails_only_the_calls_made_during_it(guard_on, own_server):
    url = own_server.database()
    idle, busy = guard_on(url).run(), guard_on(url).run()
    own_server.stop()
    with pytest.raises(Blocked, match="cannot be used") as refusal:
        busy.call("pay", {"amount": 1}, pytest.fail)
    own_server.start()
    assert PASSWORD not in str(refusal.value)
    assert [run.call("pay", {"amount": 1}, dict) for run in (idle, busy)] == [{"amount": 1}] * 2


def test_a_durable_commit_brings_earlier_ones_to_disk_whatever_the_servers_default(url):
    with closing(open_store(f"{url}?options=-c%20synchronous_commit%3Doff")) as store:
        for number in range(20):
            with transaction(store, []) as begun:
                insert = "INSERT INTO tenants VALUES (?, '') RETURNING pg_current_wal_insert_lsn()::text"
                [[(position,)]] = begun.read((insert, [f"lazy{number}"]))
                begun.commit([], durable=False)
            write(store, [], [])
            assert store.query("SELECT pg_current_wal_flush_lsn() > ?::pg_lsn", [position]) == [(True,)]


def test_a_forked_child_has_connections_of_its_own(store):
    def child():
        sys.exit(store.query("SELECT pg_backend_pid()") == backend or store.close())

    backend = store.query("SELECT pg_backend_pid()")
    with transaction(store, [("a", True)]) as begun:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        begun.commit([], durable=False)
    assert (process.exitcode, store.query("SELECT pg_backend_pid()")) == (0, backend)


@pytest.mark.parametrize(
    "password", ["hunter2", "a@hunter2", "hunter2/b", "hunter2%zz", "hunter2 b", "hunter2?b"]
)
def test_no_message_holds_the_password(url, password):
    with pytest.raises((InputError, Unavailable), match=r"must look like|authentication failed") as failure:
        open_store(url.replace(PASSWORD, password))
    assert "hunter2" not in str(failure.value)
    assert failure.value.__cause__ is None


def test_the_longest_names_fit_the_indexes(guard_on, url):
    name = "".join(chr(0x20000 + 157 * n) for n in range(256))
    run = guard_on(url).run(agent=name, run_id=name[::-1], principal=name)
    run.call("wire", {"amount": 1}, dict, operation_id=name)
    with pytest.raises(Refused, match="daily-cap"):
        run.call("wire", {"amount": 5000}, pytest.fail)


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "runlatch.store.postgres.store", None)
    with pytest.raises(InputError, match=r'pip install "\.\[postgres\]"'):
        open_store("postgresql://127.0.0.1/absent")


@pytest.mark.parametrize("statistics", ["SELECT 1", "ANALYZE"], ids=["none", "of one row"])
def test_plans_from_a_new_database_do_not_outlive_its_size(guard_on, monkeypatch, statistics):
    guard = guard_on(database())
    tenant, run = guard.engine.tenant, guard.run()
    run.call("read", {}, dict)
    write(tenant.store, [], [(statistics, ())])
    run.call("read", {}, dict)
    grow = "INSERT INTO runs (tenant, id, agent, started_at, updated_at) SELECT ?, n, 'a', 0, 0"
    write(tenant.store, [], [(f"{grow} FROM generate_series(1, 5000) n", [tenant.name])])
    monkeypatch.setattr(session, "REPLAN_EVERY", 0)
    run.facts()
    # The counters are those that this connection has not yet reported.
    counters = "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_stat_user_indexes"
    with transaction(tenant.store, [], [("SELECT pg_stat_force_next_flush()", ())]) as begun:
        begun.commit([], durable=False)
    [[(index_rows_read,)]] = tenant.step(run.id, lambda step: step.transaction.read((counters, ())))
    assert 0 < index_rows_read < 100
