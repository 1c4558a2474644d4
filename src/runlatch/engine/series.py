"""The stored side of windows and of sequences that span runs.

The list of series lives in the store, and every engine feeds all of them, whatever its own
configuration reads. So a window has no gap after a policy change or during a rolling deployment.
"""

from collections.abc import Callable, Iterator, Sequence

from runlatch.core.records import Call, Judged, Link, Outcome
from runlatch.core.series import BUCKETS, Progress, Series, Window, fresh
from runlatch.core.state import movement
from runlatch.core.tally import Book, Standing
from runlatch.core.values import decoder, encode
from runlatch.engine.runs import read_link
from runlatch.store.base import Statement, Store, Transaction, transaction
from runlatch.store.schema import MAX_SEQ, SEQ_BITS

SELECT_ROW = "SELECT body FROM series_rows WHERE tenant = ? AND name = ?"
_UPSERT_ROW = (
    "INSERT INTO series_rows (tenant, name, expires_at, body) VALUES (?, ?, ?, ?)"
    " ON CONFLICT (tenant, name) DO UPDATE SET expires_at = excluded.expires_at, body = excluded.body"
)
_LIST = "SELECT name, body FROM series WHERE tenant = ?"
_PAGE = 5000

_read_series = decoder(Series).decode
_read_window = decoder(Window).decode
_read_progress = decoder(Progress).decode
_read_buckets = decoder(dict[int, Book]).decode


class Catalog:
    """The tenant's series as of one epoch."""

    def __init__(self, epoch: int, rows: Sequence[tuple[str, bytes]]) -> None:
        self.epoch = epoch
        self.names = {_read_series(body): name for name, body in rows}
        self._fed: dict[object, list[Series]] = {}

    @staticmethod
    def reads(tenant: str) -> list[Statement]:
        return [("SELECT epoch FROM tenants WHERE name = ?", (tenant,)), (_LIST, (tenant,))]

    @classmethod
    def load(cls, begun: Transaction, tenant: str) -> "Catalog":
        [(epoch,)], rows = begun.read(*cls.reads(tenant))
        return cls(epoch, rows)

    def fed_by(self, call: Call) -> list[Series]:
        shape = (call.tool, call.key, call.labels, call.repeat)
        if (fed := self._fed.get(shape)) is None:
            fed = [series for series in self.names if series.is_fed_by(call)]
            if len(self._fed) < 10_000:  # an agent can invent tool names
                self._fed[shape] = fed
        return fed

    def row_name(self, series: Series, agent: str, principal: str | None, call: Call | None) -> str:
        return f"{self.names[series]}:{series.owner(agent, principal, call)}"


class SeriesRow:
    """One owner's window or progress, inside a transaction."""

    def __init__(self, tenant: str, name: str, series: Series, body: bytes | None, now: int) -> None:
        self._tenant, self._name, self.series = tenant, name, series
        read = _read_progress if series.steps else _read_window
        self.value: Window | Progress = fresh(series, now) if body is None else read(body)
        self._closed: dict[int, Book] | None = None
        self._changed = False

    def is_due(self, now: int) -> bool:
        return isinstance(self.value, Window) and self.value.is_due(self.series, now)

    def closed_buckets(self) -> Statement:
        return SELECT_ROW, (self._tenant, f"closed:{self._name}")

    def roll(self, now: int, read: Callable[[Statement], list[list[tuple[bytes]]]]) -> None:
        if isinstance(self.value, Window) and self.value.is_due(self.series, now):
            if self._closed is None:
                [rows] = read(self.closed_buckets())
                self._closed = _read_buckets(rows[0][0]) if rows else {}
            self._closed, self._changed = self.value.roll(self.series, now, self._closed), True

    def move(self, call: Call, standing: Standing, now: int) -> None:
        self.value.move(self.series, call, standing, now)
        self._changed = True

    def writes(self, now: int) -> Iterator[Statement]:
        period = self.series.period
        expires_at = None if period is None else now + period + 2 * (period // BUCKETS + 1)
        if self._changed:
            yield _UPSERT_ROW, (self._tenant, self._name, expires_at, encode(self.value))
        if self._closed is not None:
            yield _UPSERT_ROW, (self._tenant, f"closed:{self._name}", expires_at, encode(self._closed))


def register(store: Store, tenant: str, wanted: Sequence[Series]) -> None:
    """Adds the series that the store lacks, filled from the records, with the tenant held still."""
    if not wanted or Catalog(0, store.query(_LIST, (tenant,))).names.keys() >= set(wanted):
        return
    with transaction(store, [(f"tenant:{tenant}", True)]) as begun:
        known = Catalog.load(begun, tenant).names
        added = [(series.name(), encode(series)) for series in wanted if series not in known]
        writes: list[Statement] = [("UPDATE tenants SET epoch = epoch + 1 WHERE name = ?", (tenant,))]
        writes += [("INSERT INTO series VALUES (?, ?, ?)", (tenant, *row)) for row in added]
        for row in _filled(begun, tenant, Catalog(0, added)):
            writes += row.writes(begun.now)
        begun.commit(writes, durable=True)
    store.flush()


def _filled(begun: Transaction, tenant: str, catalog: Catalog) -> list[SeriesRow]:
    periods = [series.period for series in catalog.names]
    since = 0 if None in periods else begun.now - 2 * max(period or 0 for period in [0, *periods])
    rows: dict[str, SeriesRow] = {}
    flights: dict[tuple[str, int | None], Call] = {}
    for link, agent, principal in _history(begun, tenant, since):
        record = link.record
        assert isinstance(record, (Judged, Outcome))
        call = record.call or flights.get((link.run, record.ticket))
        if isinstance(record, Outcome) and not record.held:
            flights.pop((link.run, record.ticket), None)
        if call is None or (standing := movement(record, call)) is None:
            continue
        if isinstance(record, Judged):
            flights[link.run, link.seq] = call
        for series in catalog.fed_by(call):
            name = catalog.row_name(series, agent, principal, call)
            if name not in rows:
                rows[name] = SeriesRow(tenant, name, series, None, link.at)
            rows[name].roll(link.at, lambda _: [[]])
            rows[name].move(call, standing, link.at)
    return list(rows.values())


def _history(begun: Transaction, tenant: str, since: int) -> Iterator[tuple[Link, str, str | None]]:
    """The decisions and outcomes of the runs that were active since a time, in the order of time."""
    [index] = begun.read(
        (
            "SELECT c.id FROM run_heads r JOIN records c"
            f" ON c.id BETWEEN r.key << {SEQ_BITS} AND (r.key << {SEQ_BITS}) + {MAX_SEQ}"
            " WHERE r.tenant = ? AND r.updated_at >= ? AND c.at >= ? AND c.tool IS NOT NULL"
            " AND c.kind IN ('decision', 'outcome') ORDER BY c.at, c.id",
            (tenant, since, since),
        )
    )
    for start in range(0, len(index), _PAGE):
        ids = [record for (record,) in index[start : start + _PAGE]]
        [rows] = begun.read(
            (
                f"SELECT c.id, c.body, r.agent, r.principal FROM records c"
                f" JOIN runs r ON r.key = c.id >> {SEQ_BITS}"
                f" WHERE c.id IN ({', '.join('?' * len(ids))})",
                ids,
            )
        )
        by_id = {row[0]: row for row in rows}
        for record in ids:
            _, body, agent, principal = by_id[record]
            yield read_link(body), agent, principal
