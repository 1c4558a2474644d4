"""One transaction on a run: the records that it appends, and the rows that follow from them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, get_args

from msgspec import Struct

from runlatch.core.errors import Unavailable
from runlatch.core.operations import Operation
from runlatch.core.provenance import Memory
from runlatch.core.records import Call, Link, Record, Started, Suspended, link_hash
from runlatch.core.series import Series
from runlatch.core.state import apply, call_of, movement
from runlatch.core.values import decoder, encode
from runlatch.engine.guess import APPEND, Guess
from runlatch.engine.projections import project
from runlatch.engine.runs import SNAPSHOT_EVERY, CachedRun, Marks, pack_marks
from runlatch.engine.series import SeriesRow
from runlatch.store.base import Row, Statement, Transaction
from runlatch.store.schema import MAX_SEQ, SEQ_BITS

if TYPE_CHECKING:
    from runlatch.engine.tenant import Tenant

_KINDS = {kind: kind.__struct_config__.tag for kind in get_args(Record)}

read_operation = decoder(Operation).decode
read_suspension = decoder(Suspended).decode

_START_RUN = (
    "INSERT INTO runs (tenant, id, agent, principal, started_at, updated_at)"
    " VALUES (?, ?, ?, ?, ?, ?) RETURNING key"
)
_INSERT_RECORD = "INSERT INTO records (id, at, kind, tool, body, marks) VALUES (?, ?, ?, ?, ?, ?)"
_UPDATE_RUN = (
    "UPDATE runs SET seq = ?, head = ?, status = ?, calls = ?, stops = ?, flights = ?, updated_at = ?"
    " WHERE key = ?"
)
_UNSEAL = "UPDATE runs SET unsealed = 1 WHERE key = ? AND unsealed = 0"
_SNAPSHOT = (
    "INSERT INTO snapshots (run_key, seq, body) VALUES (?, ?, ?)"
    " ON CONFLICT (run_key) DO UPDATE SET seq = excluded.seq, body = excluded.body"
)
_SAVE_OPERATION = (
    "INSERT INTO operations (tenant, id, run, status, twin, read_back_by, changed_at, body)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, id) DO UPDATE SET run = excluded.run,"
    " status = excluded.status, twin = excluded.twin, read_back_by = excluded.read_back_by,"
    " changed_at = excluded.changed_at, body = excluded.body"
)


class Needs(Struct, gc=False):
    """What a step must lock and read, beside its run."""

    tool: str = ""
    digest: str = ""  # locks the calls with this digest
    twins: bool = False  # and reads their operations
    operation: str = ""
    rows: dict[str, Series] | None = None
    exclusive: bool = False  # holds the whole tenant still
    plain: bool = False  # it is about a read that has no row among the operations or in the ledger


NOTHING = Needs()


class Step:
    """A transaction on one run. Nothing reaches the store until the work has returned."""

    def __init__(self, tenant: "Tenant", cached: CachedRun, transaction: Transaction) -> None:
        self.tenant, self.transaction, self.now = tenant, transaction, transaction.now
        self.state, self._cached, self._stored = cached.state, cached, cached.state.seq
        self._rows: dict[str, SeriesRow] = {}
        self._due: list[SeriesRow] = []  # rolled at the first use of any, to share an earlier round trip
        self.writes: list[Statement] = []
        self.suspension: Suspended | None = None
        self.operation: Operation | None = None
        self.twins: Sequence[Operation] = ()
        self.durable, self.replayable = False, True
        self.afterwards: tuple[Callable[[], None], ...] = ()  # once it has committed; they never raise

    def take(self, needs: Needs, results: list[list[Row]]) -> None:
        """Decodes what `Tenant._begin` read for these needs, in the same order."""
        rest = iter(results)
        if needs.operation and (rows := next(rest)):
            self.operation = read_operation(rows[0][0])
        if needs.twins:
            self.twins = [read_operation(body) for (body,) in next(rest)]
        for name, series in (needs.rows or {}).items():
            rows = next(rest)
            row = SeriesRow(self.tenant.name, name, series, rows[0][0] if rows else None, self.now)
            if row.is_due(self.now):
                self.transaction.expect(row.closed_buckets())
                self._due.append(row)
            self._rows[name] = row

    def start(self, record: Started) -> None:
        row = (self.tenant.name, self.state.run, record.agent, record.principal, self.now, self.now)
        [[(self._cached.key,)]] = self.transaction.read((_START_RUN, row))
        self.append(record)

    def append(self, record: Record, marks: Marks | None = None) -> None:
        """Chains a record, folds it into the state, and moves everything that follows from it."""
        state = self.state
        if state.seq >= MAX_SEQ:
            raise Unavailable(f"Run {state.run} holds as many records as a run can. Start another.")
        link = Link(state.run, state.seq + 1, state.head, self.now, record)
        body, call = encode(link), call_of(state, record)
        apply(state, link, link_hash(body))
        self._cached.remember(marks)
        kind, tool = _KINDS[type(record)], call.tool if call else None
        # sqlite3 binds a bytearray as it is, and first seeks an adapter for bytes.
        packed = bytearray(pack_marks(marks)) if marks else None
        self.writes.append((_INSERT_RECORD, (self.record_id, link.at, kind, tool, bytearray(body), packed)))
        if self._rows and call is not None and (standing := movement(record, call)):
            for series in self.tenant.catalog.fed_by(call):
                self.row(series, call).move(call, standing, self.now)
        project(self, record, call)
        if state.seq % SNAPSHOT_EVERY == 0:
            self.writes.append((_SNAPSHOT, (self._cached.key, state.seq, encode(state))))

    @property
    def record_id(self) -> int:
        """The id of the record appended last."""
        return self._cached.key << SEQ_BITS | self.state.seq

    def row(self, series: Series, call: Call | None) -> SeriesRow:
        while self._due:
            self._due.pop().roll(self.now, self.transaction.read)
        return self._rows[self.tenant.catalog.row_name(series, self.state.agent, self.state.principal, call)]

    def memory(self) -> Memory:
        """The run's provenance. Ask before appending a record with marks."""
        return self._cached.memory(self.transaction, self._stored)

    def save(self, operation: Operation) -> None:
        call, twin = operation.call, operation.call.digest if operation.guards(self.now) else None
        body = bytearray(encode(operation))
        row = (operation.run, operation.status, twin, operation.read_back_by, operation.changed_at)
        self.writes.append((_SAVE_OPERATION, (self.tenant.name, call.operation, *row, body)))

    def commit(self, epoch: int) -> None:
        state, cached, writes = self.state, self._cached, self.writes
        if (
            type(self.transaction) is Guess
            and self.transaction.begun is None
            and len(writes) == 1
            and not self.durable
            and cached.row == (state.status, state.stops)
        ):
            row = (*writes[0][1], state.head, state.calls, len(state.flights), cached.key, epoch)
            # A lost file matters before a tool runs. After it, the outcome is merely lost.
            if self.tenant.store.append((APPEND, row), state.seq in state.flights):
                return
        if state.seq != self._stored:
            cached.row, cached.written_at = (state.status, state.stops), self.now
            counts = (state.calls, state.stops, len(state.flights))
            writes.append((_UPDATE_RUN, (state.seq, state.head, state.status, *counts, self.now, cached.key)))
            writes.append((_UNSEAL, (cached.key,)))
        for series_row in self._rows.values():
            self.writes += series_row.writes(self.now)
        self.transaction.commit(self.writes, self.durable)
