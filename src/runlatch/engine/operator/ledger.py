"""The live ledger: every write, and every read with a `ledger:` block, from the records."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from runlatch.core.ledger import Disposition
from runlatch.core.ledger_entries import Fate, LedgerEntry, Reviewed, entry_of
from runlatch.core.lifecycle import Status
from runlatch.core.live_ledger import RULES
from runlatch.core.operations import Operation
from runlatch.core.records import Answered, Call, Judged, Link, Outcome, Value
from runlatch.core.rulebook import Rulebook
from runlatch.core.values import decoder
from runlatch.engine.operator.fields import Count, Limit, where
from runlatch.engine.operator.newest import NOW, Newest
from runlatch.engine.protocol import Name, Query
from runlatch.engine.runs import read_link
from runlatch.engine.step import read_operation
from runlatch.engine.tenant import Tenant
from runlatch.store.schema import MAX_SEQ

# What one page may cost, counted in records passed over. A row that is built costs as much as several.
PAGE_WORK = 12_000
ROW_WORK = 12

_SIGNALLED = "SELECT run FROM signals WHERE tenant = ? AND rule IN (?, ?)"
_UNSETTLED = "SELECT run FROM operations WHERE tenant = ? AND twin IS NOT NULL"
_UNREAD = "SELECT run FROM operations WHERE tenant = ? AND read_back_by IS NOT NULL"
_DISPUTED = (
    "SELECT run FROM incidents WHERE tenant = ? AND kind IN ('read_back_disagrees', 'read_back_overdue')"
)

read_rulebook = decoder(Rulebook).decode


class LedgerPage(Value, kw_only=True):
    """Pass `next` as `before` for the next page. A rare filter can leave a page short, or even empty."""

    entries: list[LedgerEntry]
    next: str | None


class ListLedger(Query[LedgerPage], kw_only=True, tag="ledger"):
    """The newest calls first. The outcome `unsettled` is any of in flight, unknown and partial."""

    agent: Name | None = None
    run: Name | None = None
    tool: Name | None = None
    disposition: Disposition | None = None
    outcome: Fate | Literal["unsettled"] | None = None
    since: Count | None = None
    until: Count | None = None
    before: Annotated[str, Meta(pattern=r"^[0-9]{1,18}-[0-9]{1,18}\Z")] | None = None
    limit: Limit = 100


def _likely_runs(tenant: str, query: ListLedger) -> tuple[str, list[Any]]:
    """Narrows the runs by the tables that know of stops and doubts, so that a rare row is found at once."""
    conditions = {"agent = ?": query.agent, "id = ?": query.run, "updated_at >= ?": query.since}
    clause, values = where(tenant, conditions)
    if query.outcome in ("blocked", "held"):
        clause += " AND stops > 0"
    elif query.outcome == "unsettled":
        clause, values = f"{clause} AND id IN ({_UNSETTLED})", [*values, tenant]
    # An untrusted instruction leaves no signal under `untrusted_calls: allow`.
    if query.disposition not in (None, "proceed", "review_instruction"):
        assert query.disposition is not None
        others = {"reconcile_before_retry": [_UNSETTLED], "verify_effect": [_UNREAD, _DISPUTED]}
        selects = [_SIGNALLED, *others.get(query.disposition, [])]
        clause += f" AND id IN ({' UNION ALL '.join(selects)})"
        values += [tenant, RULES[query.disposition], "identity-conflict", *[tenant] * (len(selects) - 1)]
    if query.agent is None and query.run is None and " IN " not in clause:
        clause = clause.replace(
            "tenant = ?", "tenant || '' = ?"
        )  # an index of the tenant's runs only slows it
    return clause, values


def _fits(entry: LedgerEntry, query: ListLedger) -> bool:
    if query.disposition not in (None, entry.disposition):
        return False
    return entry.unsettled if query.outcome == "unsettled" else query.outcome in (None, entry.outcome)


def list_ledger(tenant: Tenant, query: ListLedger) -> LedgerPage:
    before = NOW if query.until is None else (query.until, 0)
    if query.before is not None:
        at, _, record = query.before.partition("-")
        before = min(before, (int(at), int(record)))
    newest = Newest(tenant.store, *_likely_runs(tenant.name, query), query.tool, before)
    reader, work = _Reader(tenant), 0
    entries: list[LedgerEntry] = []
    for position, body in newest:
        if position[0] < (query.since or 0):
            return LedgerPage(entries=entries, next=None)
        if len(entries) == query.limit or work > PAGE_WORK:
            break
        before, work = position, work + 1
        if body is not None and (entry := reader.entry(position[1], body)) is not None:
            if _fits(entry, query):
                entries.append(entry)
            else:
                work += ROW_WORK
    else:
        if not newest.more:
            return LedgerPage(entries=entries, next=None)
    return LedgerPage(entries=entries, next=f"{before[0]}-{before[1]}")


class _Reader:
    """Gathers what has happened to a call since its admission."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant, self._query, self._now = tenant, tenant.store.query, tenant.store.now()
        self._rulebooks = {tenant.program.hash: tenant.program.rulebook}

    def entry(self, record_id: int, body: bytes) -> LedgerEntry | None:
        link = read_link(body)
        record = link.record
        if type(record) is not Judged or (call := record.call) is None:
            return None
        if call.effect != "write" and call.claims is None and not record.matches:
            return None
        rulebook = self._rulebook(record.config)
        if call.effect != "write" and rulebook.tools[call.tool].ledger is None:
            return None
        status: Status | Literal["retried"] | None = None
        operation = self._operation(call) if record.passed() and call.tracked else None
        if operation is not None and (operation.run, operation.ticket) != (link.run, link.seq):
            status, operation = "retried", None
        elif record.passed():
            status = operation.status if operation else self._status(record_id, link, call)
        return entry_of(
            rulebook, link, status, operation, self._review(record_id, link.run, record), self._now
        )

    def _rulebook(self, config: str) -> Rulebook:
        if config not in self._rulebooks:
            select = "SELECT body FROM configs WHERE tenant = ? AND hash = ?"
            [(body,)] = self._query(select, (self._tenant.name, config))
            self._rulebooks[config] = read_rulebook(body)
        return self._rulebooks[config]

    def _operation(self, call: Call) -> Operation | None:
        select = "SELECT body FROM operations WHERE tenant = ? AND id = ?"
        rows = self._query(select, (self._tenant.name, call.operation))
        return read_operation(rows[0][0]) if rows else None

    def _status(self, record_id: int, link: Link, call: Call) -> Status:
        """Of a call with no row among the operations. Its outcome is nearly always among the next records."""
        select = (
            "SELECT body FROM records WHERE id > ? AND id <= ? AND kind = 'outcome' AND tool = ? ORDER BY id"
        )
        status: Status = "in_flight"
        start, size, last = record_id, 8, record_id | MAX_SEQ
        while start < last:
            for (body,) in self._query(select, (start, min(start + size, last), call.tool)):
                outcome = read_link(body).record
                if type(outcome) is Outcome and outcome.ticket == link.seq:
                    if not outcome.held:
                        return outcome.status
                    status = outcome.status
            if start == record_id:
                seq, is_flying = self._tenant.step(
                    link.run, lambda step: (step.state.seq, link.seq in step.state.flights)
                )
                last = record_id if is_flying else record_id & ~MAX_SEQ | seq
            start, size = start + size, min(size * 4, 4096)
        return status

    def _review(self, record_id: int, run: str, record: Judged) -> Reviewed | None:
        select, tenant = "SELECT id, status, expires_at FROM requests WHERE tenant = ?", self._tenant.name
        if request := record.request or record.spent:
            rows = self._query(f"{select} AND id = ?", (tenant, request))
        elif record.reviewed() and record.call is not None:  # by the headroom of an earlier approval
            earlier = "AND run = ? AND tool = ? AND more > 0 AND record < ? ORDER BY record DESC LIMIT 1"
            rows = self._query(f"{select} {earlier}", (tenant, run, record.call.tool, record_id))
        else:
            return None
        if not rows:
            return None
        [(request, status, expires_at)] = rows
        answers = self._query(
            "SELECT r.body FROM answers a JOIN records r ON r.id = a.record"
            " WHERE a.tenant = ? AND a.request = ? ORDER BY a.record",
            (tenant, request),
        )
        records = [read_link(body).record for (body,) in answers]
        names = tuple(each.actor.name for each in records if type(each) is Answered)
        return Reviewed(request=str(request), status=status, reviewers=names, expires_at=expires_at)
