"""The sealer: folds each run's new records into the tenant's tree. Any number may run at once."""

from runlatch.engine.step import Tenant
from runlatch.engine.tree import Growth, growing
from runlatch.evidence.bundle import Leaf, Progress, unwatched
from runlatch.store.base import Row
from runlatch.store.schema import SEQ_BITS

RUNS_AT_A_TIME = 200

_NEW = (
    f"FROM records c WHERE c.id > (r.key << {SEQ_BITS}) + r.sealed AND c.id <= (r.key << {SEQ_BITS}) + r.seq"
)
_UNSEALED = "FROM runs r WHERE r.tenant = ? AND r.unsealed = 1"
_HEADS = (
    f"SELECT r.key, r.id, r.seq, r.head, coalesce((SELECT min(c.at) {_NEW}), r.updated_at),"
    f" coalesce((SELECT max(c.at) {_NEW}), r.updated_at) {_UNSEALED} AND r.key > ? ORDER BY r.key LIMIT ?"
)
_MARK = "UPDATE runs SET sealed = ?, unsealed = CASE WHEN seq = ? THEN 0 ELSE 1 END WHERE key = ?"


def seal(tenant: Tenant, progress: Progress = unwatched) -> int:
    """Seals every record that was committed before the call, and returns how many were new to the tree.

    With nothing to seal it takes no lock and needs no key.
    """
    store, cursor, done = tenant.store, 0, 0
    [(total,)] = store.query(f"SELECT coalesce(sum(r.seq - r.sealed), 0) {_UNSEALED}", (tenant.name,))
    while heads := store.query(_HEADS, (tenant.name, cursor, RUNS_AT_A_TIME)):
        with growing(tenant) as tree:
            done += _seal(tree, heads)
        progress(done, max(done, int(total)))
        if len(heads) < RUNS_AT_A_TIME:
            break
        cursor = heads[-1][0]
    return done


def _seal(tree: Growth, heads: list[Row]) -> int:
    """The heads were read without the lock, so another sealer may have got there first."""
    select = f"SELECT key, sealed FROM runs WHERE key IN ({', '.join('?' * len(heads))})"
    [rows] = tree.transaction.read((select, [head[0] for head in heads]))
    sealed: dict[int, int] = dict(rows)
    added = 0
    for key, run, seq, head, first, last in heads:
        if (after := sealed.get(key, seq)) < seq:
            tree.append(key, Leaf(run=run, after=after, records=seq, head=head, first=first, last=last))
            tree.writes.append((_MARK, (seq, seq, key)))
            added += seq - after
    return added


def issue(tenant: Tenant, progress: Progress = unwatched) -> tuple[Growth, int]:
    """Seals, for a checkpoint that leaves the store. Every record from before the time given is in it."""
    with growing(tenant) as tree:  # the lock waits for the steps under way
        began = tree.transaction.now
    seal(tenant, progress)
    with growing(tenant) as tree:
        insert = "INSERT INTO issued_checkpoints VALUES (?, ?) ON CONFLICT DO NOTHING"
        tree.writes.append((insert, (tenant.name, tree.checkpoint.size)))
    return tree, began
