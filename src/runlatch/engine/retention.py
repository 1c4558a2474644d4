"""Retention: removes old runs, and keeps whatever a later decision or proof could need.

A pruned run keeps its leaves and gains one that says so. The tree stays whole, a period's bundle shows
the gap, and the run's id cannot start again from nothing.
"""

import time
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, field

from runlatch.core.records import TENANT_RUN, Actor
from runlatch.core.rulebook import Rulebook, millis
from runlatch.core.series import BUCKETS, Series
from runlatch.core.values import decoder
from runlatch.engine.operator.sweep import Sweep, sweep
from runlatch.engine.sealer import seal
from runlatch.engine.step import read_operation
from runlatch.engine.tenant import Tenant
from runlatch.engine.tree import PAGE, growing
from runlatch.evidence.bundle import Leaf, Progress, unwatched
from runlatch.store.base import Row, Statement, transaction
from runlatch.store.schema import MAX_SEQ, record_id

RUNS_AT_A_TIME = 100
_BREATH = 0.002  # seconds between transactions, in which agents get the lock

# Why an old run stays, and the runs that stay for that reason.
_KEPT = {
    "an open request": "SELECT run FROM requests WHERE tenant = ? AND status IN ('pending', 'approved')",
    "an unsettled operation": "SELECT run FROM operations WHERE tenant = ? AND twin IS NOT NULL",
    "a read-back to come": "SELECT run FROM operations WHERE tenant = ? AND read_back_by IS NOT NULL",
    "an unresolved incident": "SELECT run FROM incidents WHERE tenant = ? AND status <> 'resolved'",
    "a suspension": "SELECT substr(name, 5) FROM suspensions WHERE tenant = ?"
    " AND substr(name, 1, 4) = 'run:'",
}
_OLD = (
    "SELECT id, key, seq, head, started_at, updated_at FROM run_heads"
    " WHERE tenant = ? AND id > ? AND updated_at < ? ORDER BY id LIMIT ?"
)
_GONE = "NOT EXISTS (SELECT 1 FROM runs r WHERE r.tenant = x.tenant AND r.id = x.run)"

_read_rulebook, _read_series = decoder(Rulebook).decode, decoder(Series).decode


class Pruning(Struct):
    runs: int = 0
    records: int = 0
    kept: Counter[str] = field(default_factory=Counter)  # old runs that stay, by the reason


def prune(tenant: Tenant, before: int, *, dry_run: bool = False, progress: Progress = unwatched) -> Pruning:
    """Removes the runs whose last record is from before a time. Safe while agents run."""
    sweep(tenant, Sweep(), Actor(name="runlatch"))
    if not dry_run:
        seal(tenant)
    store, name, now = tenant.store, tenant.name, tenant.store.now()
    counted_since, result, cursor = now - _longest_memory(tenant), Pruning(), ""
    kept = {run: why for why, select in _KEPT.items() for (run,) in store.query(select, (name,))}
    [(total,)] = store.query(
        "SELECT count(*) FROM run_heads WHERE tenant = ? AND updated_at < ?", (name, before)
    )
    while page := store.query(_OLD, (name, cursor, before, RUNS_AT_A_TIME)):
        cursor, doomed = page[-1][0], []
        for row in page:
            run, *_, updated_at = row
            if why := kept.get(run, "a window that counts it" if updated_at >= counted_since else None):
                result.kept[why] += run != TENANT_RUN
            elif run != TENANT_RUN:
                doomed.append(row)
        if doomed and not dry_run:
            doomed = _retire(tenant, doomed)
            _delete_records(tenant)
        result.runs += len(doomed)
        result.records += sum(row[2] for row in doomed)
        progress(min(result.runs + result.kept.total(), total), total)
    if not dry_run:
        _delete_records(tenant)  # of a pruning that was cut short
        for statements in _leftovers(tenant, now, min(before, counted_since)):
            _commit(tenant, statements)
    result.kept = +result.kept
    return result


def _longest_memory(tenant: Tenant) -> int:
    """How far back a window, sequence or trigger looks. A changed rule refills a window from records."""
    rulebook = tenant.program.rulebook
    stored = tenant.store.query("SELECT body FROM series WHERE tenant = ?", (tenant.name,))
    periods = [
        *(_read_series(body).period or 0 for (body,) in stored),
        *(millis(window.period) for window in rulebook.windows.values()),
        *(millis(trigger.period) for trigger in rulebook.triggers),
        *(millis(each.within) for each in rulebook.sequences.values() if each.within and each.per),
    ]
    return max((period + 2 * (period // BUCKETS + 1) for period in periods), default=0)


def _retire(tenant: Tenant, runs: list[Row]) -> list[Row]:
    """Ends the runs that have not moved since they were chosen, and returns them."""
    name, marks = tenant.name, ", ".join("?" * len(runs))
    with growing(tenant) as tree:
        select = f"SELECT key, seq FROM run_heads WHERE key IN ({marks}) AND sealed = seq"
        still = set(map(tuple, tree.transaction.read((select, [row[1] for row in runs]))[0]))
        runs = [row for row in runs if (row[1], row[2]) in still]
        for run, key, seq, head, first, last in runs:
            tree.append(
                key, Leaf(run=run, after=seq, records=seq, head=head, first=first, last=last, pruned=True)
            )
            requests = "SELECT id FROM requests WHERE tenant = ? AND run = ?"
            tree.writes += [
                (f"DELETE FROM answers WHERE tenant = ? AND request IN ({requests})", (name, name, run)),
                ("DELETE FROM requests WHERE tenant = ? AND run = ?", (name, run)),
                ("DELETE FROM snapshots WHERE run_key = ?", (key,)),
                ("DELETE FROM runs WHERE key = ?", (key,)),
                ("INSERT INTO pruning VALUES (?, ?)", (key, name)),
            ]
    return runs


def _commit(tenant: Tenant, writes: list[Statement]) -> None:
    with transaction(tenant.store, [(tenant.lock, True)]) as begun:
        begun.commit(writes, durable=False)
    time.sleep(_BREATH)


def _delete_records(tenant: Tenant) -> None:
    """About a page of records in each transaction, whether of one run or of many."""
    query, writes, size = tenant.store.query, list[Statement](), 0
    for (key,) in query("SELECT run_key FROM pruning WHERE tenant = ?", (tenant.name,)):
        low = record_id(key, 0)
        [(high,)] = query("SELECT max(id) FROM records WHERE id BETWEEN ? AND ?", (low, low + MAX_SEQ))
        for start in range(low, high or low, PAGE):
            writes.append(("DELETE FROM records WHERE id > ? AND id <= ?", (start, min(start + PAGE, high))))
            if (size := size + min(PAGE, high - start)) >= PAGE:
                _commit(tenant, writes)
                writes, size = [], 0
        writes.append(("DELETE FROM pruning WHERE run_key = ?", (key,)))
    if writes:
        _commit(tenant, writes)


def _pages(tenant: Tenant, table: str, key: str, columns: str, start: object) -> Iterator[list[Row]]:
    select = (
        f"SELECT {key}, {columns} FROM {table} x WHERE tenant = ? AND {key} > ? ORDER BY {key} LIMIT {PAGE}"
    )
    while page := tenant.store.query(select, (tenant.name, start)):
        yield page
        start = page[-1][0]


def _leftovers(tenant: Tenant, now: int, before: int) -> Iterator[list[Statement]]:
    """Deletes for the rows that only pruned runs, or no live window, needed. Each checks its row again."""
    name, query = tenant.name, tenant.store.query
    # A declared identity holds across runs, so its operation outlives its run: it is never paid twice.
    identified = {
        tool
        for (config,) in query("SELECT hash FROM configs WHERE tenant = ?", (name,))
        for (body,) in query("SELECT body FROM configs WHERE tenant = ? AND hash = ?", (name, config))
        for tool, spec in _read_rulebook(body).tools.items()
        if spec.identity and spec.effect == "write"
    }
    delete = "DELETE FROM operations WHERE tenant = ? AND id = ? AND run = ?"
    for page in _pages(tenant, "operations", "id", f"run, CASE WHEN {_GONE} THEN body END", ""):
        gone = [
            (id_, run) for id_, run, body in page if body and read_operation(body).call.tool not in identified
        ]
        if gone:
            yield [(delete, (name, *row)) for row in gone]
    stale = f"SELECT id FROM signals x WHERE id > ? AND tenant || '' = ? AND {_GONE} ORDER BY id LIMIT {PAGE}"
    cursor = 0
    while page := query(stale, (cursor, name)):
        yield [("DELETE FROM signals WHERE id = ?", row) for row in page]
        cursor = page[-1][0]
    for table, key, condition, moment in (
        ("incidents", "id", "status = 'resolved' AND updated_at < ?", before),
        ("series_rows", "name", "expires_at < ?", now),
    ):
        delete = f"DELETE FROM {table} WHERE tenant = ? AND {key} BETWEEN ? AND ? AND {condition}"
        for page in _pages(tenant, table, key, "1", ""):
            yield [(delete, (name, page[0][0], page[-1][0], moment))]
