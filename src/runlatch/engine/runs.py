"""Keeps runs' states decoded, and brings one up to the chain head that was read under the lock."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence

import msgspec

from runlatch.core.errors import Unavailable
from runlatch.core.provenance import Memory, Source
from runlatch.core.records import Link, link_hash
from runlatch.core.series import Series
from runlatch.core.state import RunState, apply, new_state
from runlatch.core.values import decoder
from runlatch.store.base import Statement, Transaction
from runlatch.store.schema import SEQ_BITS, record_id

CACHED_RUNS = 1024
SNAPSHOT_EVERY = 256
_SHELVED_AT_ONCE = 64  # marks join the memory in batches, which is quicker than one at a time

Marks = list[tuple[Source, bytes]]

read_link = decoder(Link).decode
pack_marks = msgspec.msgpack.Encoder().encode
_unpack_marks = msgspec.msgpack.Decoder(Marks).decode
_read_state = decoder(RunState).decode

# These two go by the run's id, so that they can be sent before its key and head are known.
_SNAPSHOT = (
    "SELECT s.body FROM runs r JOIN snapshots s ON s.run_key = r.key"
    " WHERE r.tenant = ? AND r.id = ? AND s.seq > ?"
)
_NEWEST = (
    "SELECT c.body FROM runs r LEFT JOIN snapshots s ON s.run_key = r.key JOIN records c"
    f" ON c.id > (r.key << {SEQ_BITS}) + CASE WHEN s.seq > ? THEN s.seq ELSE ? END"
    f" AND c.id < (r.key + 1) << {SEQ_BITS} WHERE r.tenant = ? AND r.id = ? ORDER BY c.id"
)
_RECORDS = "SELECT body FROM records WHERE id > ? AND id <= ? ORDER BY id"
_MARKS = "SELECT marks FROM records WHERE id > ? AND id <= ? AND marks IS NOT NULL ORDER BY id"
WAS_SEALED = "SELECT 1 FROM leaves WHERE tenant = ? AND run = ? LIMIT 1"


class CachedRun:
    """Used only under `lock`, which the store's locks nest inside."""

    __slots__ = (
        "_memory",
        "_sequences",
        "_unshelved",
        "key",
        "lock",
        "remembered",
        "row",
        "shared_until",
        "state",
        "written_at",
    )

    def __init__(self, run: str, sequences: Sequence[Series]) -> None:
        self.lock = threading.Lock()
        self._sequences = sequences
        self.shared_until = 0
        self._start(run)

    def _start(self, run: str) -> None:
        self.key = 0
        self.row: tuple[str, int] | None = None  # the status and stops that this process last wrote, and when
        self.written_at = -1 << 62
        self.state = new_state(run, self._sequences)
        self._memory = Memory()
        self._unshelved: Marks = []
        self.remembered = 0  # the records whose marks are in the memory

    def forget(self) -> None:
        self._start(self.state.run)

    def news(self, tenant: str) -> list[Statement]:
        """Reads what other processes have added to the run."""
        run, seq = self.state.run, self.state.seq
        return [(_SNAPSHOT, (tenant, run, seq)), (_NEWEST, (seq, seq, tenant, run))]

    def catch_up(self, transaction: Transaction, tenant: str, key: int, seq: int, head: str) -> None:
        if key == self.key and head == self.state.head:
            return
        if key != self.key or seq <= self.state.seq:  # pruned, or restored from a backup
            self.forget()
        self.key, self.row = key, None
        if not key:
            return
        try:
            self._fold(transaction, tenant, seq)
            if self.state.head != head:
                self.forget()
                self.key = key
                self._fold(transaction, tenant, seq)
        except msgspec.DecodeError:
            self.forget()
        if self.state.head != head:
            self.forget()
            raise Unavailable(f"The records of run {self.state.run} are damaged. Run `runlatch store check`.")

    def _fold(self, transaction: Transaction, tenant: str, seq: int) -> None:
        base = self.key << SEQ_BITS
        snapshots, rows = transaction.read(*self.news(tenant))
        if snapshots:
            state = _read_state(snapshots[0][0])
            if state.seq <= seq and state.sequences.keys() >= self.state.sequences.keys():
                self.state = state
            else:  # it lacks a sequence that is new in the configuration
                [rows] = transaction.read((_RECORDS, (base + self.state.seq, base + seq)))
        for (body,) in rows:
            link = read_link(body)
            if link.prev != self.state.head:
                return
            apply(self.state, link, link_hash(body))

    def remember(self, marks: Marks | None) -> None:
        """Follows the record just applied, if the memory has all those before it."""
        if self.remembered == self.state.seq - 1:
            self.remembered += 1
            if marks:
                self._unshelved += marks
                if len(self._unshelved) >= _SHELVED_AT_ONCE:
                    self._shelve()

    def _shelve(self) -> None:
        for source, packed in self._unshelved:
            self._memory.add(source, packed)
        self._unshelved.clear()

    def memory(self, transaction: Transaction, stored: int) -> Memory:
        """The run's provenance, which is read only when a call needs it."""
        self._shelve()
        if self.remembered < stored:
            bounds = (record_id(self.key, self.remembered), record_id(self.key, stored))
            for (blob,) in transaction.read((_MARKS, bounds))[0]:
                for source, packed in _unpack_marks(blob):
                    self._memory.add(source, packed)
            self.remembered = stored
        return self._memory


class RunCache:
    """The most recently used runs."""

    def __init__(self, sequences: Sequence[Series]) -> None:
        self._sequences = sequences
        self.clear()
        _CACHES.add(self)

    def clear(self) -> None:
        self._runs: OrderedDict[str, CachedRun] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, run: str) -> CachedRun:
        try:
            self._runs.move_to_end(run)
            return self._runs[run]
        except KeyError:
            pass
        with self._lock:
            cached = self._runs.setdefault(run, CachedRun(run, self._sequences))
            if len(self._runs) > CACHED_RUNS:
                self._runs.popitem(last=False)
            return cached

    def drop(self, run: str) -> None:
        with self._lock:
            self._runs.pop(run, None)


_CACHES: "weakref.WeakSet[RunCache]" = weakref.WeakSet()


def _clear_in_child() -> None:
    """A fork copies the locks and half-made changes of threads that it does not copy."""
    for cache in _CACHES:
        cache.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clear_in_child)
