"""Checks everything that a tenant has in its store, as the verifier would. It changes nothing."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from runlatch.core.records import TENANT_RUN, Link, Revived, Suspended
from runlatch.core.state import RunState
from runlatch.core.values import decoder
from runlatch.engine.signing import KEYS, public_keys
from runlatch.engine.tenant import Tenant
from runlatch.engine.tree import NOTE, PAGE, leaves_between, leaves_of, read_leaf, record_bodies
from runlatch.evidence.bundle import Leaf, Progress, unwatched
from runlatch.evidence.chains import chained, seal_of
from runlatch.evidence.failure import Unverified, decoded, fault_in
from runlatch.evidence.merkle import Frontier
from runlatch.evidence.notes import Checkpoint
from runlatch.evidence.rederive import Rederivation
from runlatch.evidence.rulebooks import Rulebooks
from runlatch.store.base import Row, transaction
from runlatch.store.schema import MAX_SEQ, SEQ_BITS
from runlatch.store.sqlite import SqliteStore

MAX_FAULTS = 100
_NO_END = 2**62

# One statement, so that each run's columns are of one moment.
_RUNS = (
    "SELECT r.key, r.id, r.seq, r.head, r.sealed, r.unsealed, r.agent, r.principal, r.status, s.seq, s.body,"
    f" (SELECT max(c.id) FROM records c WHERE c.id BETWEEN r.key << {SEQ_BITS}"
    f" AND (r.key << {SEQ_BITS}) + {MAX_SEQ})"
    " FROM run_heads r LEFT JOIN snapshots s ON s.run_key = r.key"
    " WHERE r.key > ? AND r.tenant || '' = ? ORDER BY r.key LIMIT 100"  # walks the keys, and sorts nothing
)
_LAST_LEAVES_WITH_NO_RUN = (
    "SELECT l.number, l.body FROM leaves l WHERE l.tenant = ? AND l.number >= ? AND l.number < ?"
    " AND NOT EXISTS (SELECT 1 FROM runs r WHERE r.tenant = l.tenant AND r.id = l.run AND r.key = l.run_key)"
    " AND NOT EXISTS (SELECT 1 FROM leaves m WHERE m.tenant = l.tenant AND m.run = l.run"
    " AND m.number > l.number)"
)

_read_state = decoder(RunState)


class Inspection(Struct):
    runs: int = 0
    records: int = 0
    unsealed: int = 0  # of those records
    leaves: int = 0
    faults: list[str] = []


def inspect_store(tenant: Tenant, progress: Progress = unwatched) -> Inspection:
    """Safe while agents run. It stops at MAX_FAULTS."""
    inspector = _Inspector(tenant, progress)
    for fault in inspector.faults():
        inspector.found.faults.append(fault)
        if len(inspector.found.faults) == MAX_FAULTS:
            break
    return inspector.found


class _Inspector:
    def __init__(self, tenant: Tenant, progress: Progress) -> None:
        self._tenant, self._query, self._progress = tenant, tenant.store.query, progress
        self.found = Inspection()
        self._rulebooks, self._configs = Rulebooks(()), 0
        [(total,)] = self._query(
            "SELECT coalesce(sum(seq), 0) FROM run_heads WHERE tenant = ?", (tenant.name,)
        )
        self._total = int(total)

    def faults(self) -> Iterator[str]:
        if isinstance(self._tenant.store, SqliteStore):
            report = self._query(f"PRAGMA integrity_check({MAX_FAULTS})")
            yield from (f"SQLite reports: {line}." for (line,) in report if line != "ok")
        try:
            yield from self._tree_faults()
        except Unverified as fault:
            yield str(fault)
        cursor = 0
        while runs := self._query(_RUNS, (cursor, self._tenant.name)):
            try:
                self._load_rulebooks()
            except Unverified as fault:
                yield str(fault)
                return
            for row in runs:
                try:
                    self._check_run(row)
                except Unverified as fault:
                    if self._query("SELECT 1 FROM runs WHERE key = ?", row[:1]):  # else it was just pruned
                        yield str(fault)
            cursor = runs[-1][0]
        self._progress(self.found.records, self.found.records)

    def _tree_faults(self) -> Iterator[str]:
        name = (self._tenant.name,)
        count = ("SELECT coalesce(max(number) + 1, 0) FROM leaves WHERE tenant = ?", name)
        with transaction(
            self._tenant.store, [(self._tenant.lock, False)], [(KEYS, name), (NOTE, name), count]
        ) as begun:
            keys, notes, [(size,)] = begun.results
        if not notes:
            if size or keys:
                yield "The signed checkpoint is missing."
            return
        signed, tree = Checkpoint.open(notes[0][0], public_keys(keys)[:1], "The checkpoint"), Frontier()
        self.found.leaves = size
        for number, _, body, nodes in leaves_between(self._tenant, 0, size):
            if number != tree.size or b"".join(tree.append(body)) != nodes:
                raise Unverified(f"The leaf {min(number, tree.size)} of the tree is missing or was altered.")
        if (tree.size, tree.root()) != (signed.size, signed.root):
            raise Unverified(f"The {size:,} leaves are not the {signed.size:,} that the checkpoint signs.")
        for start in range(0, size, PAGE):
            for number, body in self._query(_LAST_LEAVES_WITH_NO_RUN, (*name, start, start + PAGE)):
                if not (leaf := decoded(read_leaf, body, f"The leaf {number}")).pruned:
                    yield f"Run {leaf.run} is missing: {leaf.records} of its records are sealed."

    def _load_rulebooks(self) -> None:
        """A rulebook is stored before any record names it, so this follows each page of runs."""
        name = (self._tenant.name,)
        hashes = self._query("SELECT hash FROM configs WHERE tenant = ?", name)
        if len(hashes) != self._configs:
            select = "SELECT body FROM configs WHERE tenant = ? AND hash = ?"
            self._rulebooks = Rulebooks(self._query(select, name + each)[0][0] for each in hashes)
            self._configs = len(hashes)

    def _seals(self, run: str, seq: int, head: str, sealed: int) -> bytes:
        """The run's leaves, and one that stands for the records not yet sealed."""
        leaves = [
            decoded(read_leaf, body, f"The leaf {n}") for n, _, body in leaves_of(self._tenant, run, _NO_END)
        ]
        if (known := [leaf for leaf in leaves if leaf.records <= sealed and not leaf.pruned]) != leaves:
            [(now_sealed,)] = self._query(
                "SELECT coalesce(max(sealed), 0) FROM runs WHERE tenant = ? AND id = ?",
                (self._tenant.name, run),
            )
            if leaves[-1].records > now_sealed or leaves[-1].pruned:  # else a sealer has been here since
                raise fault_in(run, sealed + 1, "was sealed, and the run no longer says so")
        if (known[-1].records if known else 0) != sealed or sealed > seq:
            raise fault_in(run, sealed, "is marked as sealed, and no leaf or record stands for it")
        seals = b"".join(map(seal_of, known))
        if seq > sealed:
            claimed = head if re.fullmatch("[0-9a-f]{64}", head) else ""
            seals += seal_of(Leaf(run=run, after=sealed, records=seq, head=claimed, first=0, last=_NO_END))
        return seals

    def _check_run(self, row: Row) -> None:
        key, run, seq, head, sealed, unsealed, agent, principal, status, snapshot_at, snapshot, newest = row
        again, found = Rederivation(self._tenant.name, run, self._rulebooks), self.found
        suspended: set[str] = set()

        def check_snapshot() -> None:
            if again.state.seq == snapshot_at:
                kept = decoded(_read_state, snapshot, f"The snapshot of run {run}")
                shared = kept.sequences.keys() & again.state.sequences.keys()
                if _following(kept, shared) != _following(again.state, shared):
                    raise fault_in(run, snapshot_at, "does not give the state in the run's snapshot")

        def see(link: Link) -> None:
            check_snapshot()
            if isinstance(record := link.record, Suspended):
                (suspended.discard if type(record) is Revived else suspended.add)(
                    f"{record.scope}:{record.target}"
                )
            found.records += 1
            if found.records % PAGE == 0:
                self._progress(found.records, max(found.records, self._total))

        found.runs += run != TENANT_RUN
        found.unsealed += seq - sealed
        again.follow(
            chained(run, self._seals(run, seq, head, sealed), record_bodies(self._tenant, key, seq)), see
        )
        check_snapshot()
        state = again.state
        if (newest or 0) & MAX_SEQ > seq:
            raise fault_in(run, seq + 1, "was added: the run's head is before it")
        if (head, agent, principal, status) != (state.head, state.agent, state.principal, state.status):
            raise Unverified(f"The row of run {run} does not say what its records do.")
        if seq > sealed and not unsealed:
            raise fault_in(run, sealed + 1, "is not sealed, and is hidden from the sealer")
        if run == TENANT_RUN:
            self._check_suspensions(key, seq, suspended)

    def _check_suspensions(self, key: int, seq: int, recorded: set[str]) -> None:
        select = (
            "SELECT s.name FROM runs r LEFT JOIN suspensions s ON s.tenant = r.tenant"
            " WHERE r.key = ? AND r.seq = ?"
        )
        rows = self._query(select, (key, seq))  # none if the switch has moved since
        if rows and (differing := recorded ^ {name for (name,) in rows if name is not None}):
            raise Unverified(
                f"The kill switch is not as its records say, for {', '.join(sorted(differing))}."
            )


def _following(state: RunState, sequences: set[str]) -> RunState:
    return replace(state, sequences={name: state.sequences[name] for name in sequences})
