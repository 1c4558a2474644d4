"""The tenant's Merkle tree in the store: reading its leaves and nodes, and growing it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from runlatch.core.errors import Unavailable
from runlatch.core.values import decoder, encode
from runlatch.engine.signing import KEYS, current_signer, new_signer, origin, public_keys
from runlatch.engine.tenant import Tenant
from runlatch.evidence.bundle import Leaf
from runlatch.evidence.failure import Unverified
from runlatch.evidence.merkle import HASH_SIZE, Frontier, NodeAt, frontier_of
from runlatch.evidence.notes import Checkpoint, Signer
from runlatch.store.base import Row, Statement, Transaction, transaction
from runlatch.store.schema import record_id

PAGE = 1000
NOTE = "SELECT note FROM trees WHERE tenant = ?"

_NODES = "SELECT nodes FROM leaves WHERE tenant = ? AND number = ?"
_LEAVES = (
    "SELECT number, run_key, body, nodes FROM leaves WHERE tenant = ? AND number >= ? AND number < ?"
    " ORDER BY number"
)
_OF_RUN = (
    "SELECT number, run_key, body FROM leaves WHERE tenant = ? AND run = ? AND number < ? ORDER BY number"
)
_SAVE_NOTE = "INSERT INTO trees VALUES (?, ?) ON CONFLICT (tenant) DO UPDATE SET note = excluded.note"

read_leaf = decoder(Leaf)


def damaged(cause: object) -> Unavailable:
    return Unavailable(f"{cause} Run `runlatch store check`.")


def nodes_in(query: Callable[[str, Sequence[Any]], list[Row]], tenant: str) -> NodeAt:
    @lru_cache(4096)
    def node_at(level: int, index: int) -> bytes:
        number = ((index + 1) << level) - 1
        if not (rows := query(_NODES, (tenant, number))):
            raise damaged(f"The leaf {number} of the store's tree is missing.")
        return bytes(rows[0][0][level * HASH_SIZE : (level + 1) * HASH_SIZE])

    return node_at


def leaves_between(tenant: Tenant, start: int, end: int) -> Iterator[Row]:
    """Each leaf's number, run key, bytes and nodes."""
    for low in range(start, end, PAGE):
        yield from tenant.store.query(_LEAVES, (tenant.name, low, min(low + PAGE, end)))


def leaves_of(tenant: Tenant, run: str, end: int) -> list[Row]:
    """The number, run key and bytes of a run's leaves before the number `end`."""
    return tenant.store.query(_OF_RUN, (tenant.name, run, end))


def record_bodies(tenant: Tenant, run_key: int, records: int) -> Iterator[bytes]:
    for after in range(0, records, PAGE):
        bounds = (record_id(run_key, after), record_id(run_key, min(after + PAGE, records)))
        for (body,) in tenant.store.query(
            "SELECT body FROM records WHERE id > ? AND id <= ? ORDER BY id", bounds
        ):
            yield body


class Growth:
    """The tree, inside a transaction that holds the tenant still."""

    def __init__(self, tenant: Tenant, begun: Transaction, rotate: bool) -> None:
        self._tenant, self.transaction = tenant, begun
        self.writes: list[Statement] = []
        self.note = ""
        keys, notes = public_keys(begun.results[0]), begun.results[1]
        self._frontier, self._time = Frontier(), 0
        node_at = nodes_in(lambda *statement: begun.read(statement)[0], tenant.name)
        if notes:
            # Signing over a tree that was changed would make the change look honest.
            try:
                signed = Checkpoint.open(notes[0][0], keys[:1], "The store's checkpoint")
            except Unverified as error:
                raise damaged(error) from None
            self._frontier, self._time = frontier_of(node_at, signed.size), signed.time
            if self._frontier.root() != signed.root:
                raise damaged("The store's tree is not the one that was signed.")
        if begun.read((_NODES, (tenant.name, self._frontier.size)))[0]:
            raise damaged("The store's tree has leaves that were never signed.")
        if keys and not rotate:
            self.signer: Signer = current_signer(tenant, keys)
        else:
            self.signer = new_signer(tenant, len(keys) + 1)
            row = (tenant.name, len(keys) + 1, str(self.signer.public), begun.now)
            self.writes.append(("INSERT INTO signing_keys VALUES (?, ?, ?, ?)", row))

    def append(self, run_key: int, leaf: Leaf) -> None:
        leaf.sealed_at = self._time = max(self._time, self.transaction.now, leaf.last)
        number, body = self._frontier.size, encode(leaf)
        nodes = b"".join(self._frontier.append(body))
        row = (self._tenant.name, number, leaf.run, run_key, leaf.sealed_at, body, nodes)
        self.writes.append(("INSERT INTO leaves VALUES (?, ?, ?, ?, ?, ?, ?)", row))

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(origin(self._tenant), self._frontier.size, self._frontier.root(), self._time)


@contextmanager
def growing(tenant: Tenant, *, rotate: bool = False) -> Iterator[Growth]:
    """Signs and commits what the block adds. Agents wait meanwhile, so the block must be short.

    The commit comes after those of the records that it seals, so syncing it syncs them. `note` is
    there only after that.
    """
    reads = [(KEYS, (tenant.name,)), (NOTE, (tenant.name,))]
    with transaction(tenant.store, [(tenant.lock, True)], reads) as begun:
        growth = Growth(tenant, begun, rotate)
        yield growth
        note = growth.signer.sign(growth.checkpoint.text())
        begun.commit([*growth.writes, (_SAVE_NOTE, (tenant.name, note))], durable=True)
    tenant.store.flush()
    growth.note = note
