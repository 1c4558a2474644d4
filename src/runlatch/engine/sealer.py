"""The sealer: folds each run's new records into the tenant's tree. Any number may run at once."""

from runlatch.core.records import link_hash
from runlatch.engine.tenant import Tenant
from runlatch.engine.tree import Growth, growing
from runlatch.evidence.bundle import Leaf, Progress, unwatched
from runlatch.store.base import Row
from runlatch.store.schema import record_id

RUNS_AT_A_TIME = 200

_UNSEALED = "FROM run_heads WHERE tenant = ? AND unsealed = 1"
_HEADS = f"SELECT key, id, sealed, seq, head, updated_at {_UNSEALED} AND key > ? ORDER BY key LIMIT ?"
_TIMES = "SELECT coalesce(min(at), ?), coalesce(max(at), ?) FROM records WHERE id > ? AND id <= ?"
_MARK = (
    "UPDATE runs SET sealed = ?, unsealed = (SELECT CASE WHEN h.seq = ? THEN 0 ELSE 1 END FROM run_heads h"
    " WHERE h.key = runs.key) WHERE key = ?"
)


def seal(tenant: Tenant, progress: Progress = unwatched) -> int:
    """Seals every record that was committed before the call, and returns how many were new to the tree.

    With nothing to seal it takes no lock and needs no key.
    """
    store, cursor, done = tenant.store, 0, 0
    [(total,)] = store.query(f"SELECT coalesce(sum(seq - sealed), 0) {_UNSEALED}", (tenant.name,))
    while heads := store.query(_HEADS, (tenant.name, cursor, RUNS_AT_A_TIME)):
        leaves = {row[0]: _leaf(tenant, row) for row in heads}
        with growing(tenant) as tree:
            done += _append(tree, leaves)
        progress(done, max(done, int(total)))
        if len(heads) < RUNS_AT_A_TIME:
            break
        cursor = heads[-1][0]
    return done


def _leaf(tenant: Tenant, row: Row) -> Leaf:
    """The times are read from every record, because a clock can step back."""
    key, run, sealed, seq, head, at = row
    [(first, last)] = tenant.store.query(_TIMES, (at, at, record_id(key, sealed), record_id(key, seq)))
    return Leaf(run=run, after=sealed, records=seq, head=head, first=first, last=last)


def _append(tree: Growth, leaves: dict[int, Leaf]) -> int:
    """The leaves were drafted without the lock, so another sealer may have sealed some of their records."""
    select = (
        f"SELECT key, sealed, head FROM run_heads WHERE key IN ({', '.join('?' * len(leaves))}) ORDER BY key"
    )
    added = 0
    for key, sealed, head in tree.transaction.read((select, list(leaves)))[0]:
        leaf = leaves[key]
        if sealed < leaf.records and (head == leaf.head or _is_stored(tree, key, leaf)):
            leaf.after = sealed
            tree.append(key, leaf)
            tree.writes.append((_MARK, (leaf.records, leaf.records, key)))
            added += leaf.records - sealed
    return added


def _is_stored(tree: Growth, key: int, leaf: Leaf) -> bool:
    """The run has moved on. Or the database has crashed since, and lost records that were not synced."""
    [rows] = tree.transaction.read(("SELECT body FROM records WHERE id = ?", (record_id(key, leaf.records),)))
    return bool(rows) and link_hash(rows[0][0]) == leaf.head


def issue(tenant: Tenant, progress: Progress = unwatched) -> tuple[Growth, int]:
    """Seals, for a checkpoint that leaves the store. Every record from before the time given is in it."""
    with growing(tenant) as tree:  # the lock waits for the steps under way
        began = tree.transaction.now
        # And a step that has guessed starts again, at a later time.
        tree.writes.append(("UPDATE tenants SET epoch = epoch + 1 WHERE name = ?", (tenant.name,)))
    seal(tenant, progress)
    with growing(tenant) as tree:
        insert = "INSERT INTO issued_checkpoints VALUES (?, ?) ON CONFLICT DO NOTHING"
        tree.writes.append((insert, (tenant.name, tree.checkpoint.size)))
    return tree, began
