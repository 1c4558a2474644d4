"""Searches the records, with no index on their text, which would cost every call a write.

A page does a fixed amount of work, and says where the next one goes on. Runs come newest first, and
so do the records of each, which is the order of their ids.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from runlatch.core.records import Link, Value
from runlatch.core.values import encode
from runlatch.engine.guess import LEASE
from runlatch.engine.operator.fields import Count, Limit, where, where_runs
from runlatch.engine.protocol import Name, Query
from runlatch.engine.runs import read_link
from runlatch.engine.tenant import Tenant
from runlatch.store.base import Row
from runlatch.store.schema import MAX_SEQ, SEQ_BITS, record_id

# What one page may cost, counted in records passed over. The rest cost as much as several.
PAGE_WORK = 20_000
QUERY_WORK = 10
DECODE_WORK = 15
BATCH = 1000

Show = Literal["held", "blocked", "warned", "shadow", "reviews", "outcomes", "containment"]

_SIGNALS = {
    "held": "s.decision = 'require_approval' AND s.shadow = 0",
    "blocked": "s.decision = 'block' AND s.shadow = 0",
    "warned": "s.decision = 'warn' AND s.shadow = 0",
    "shadow": "s.shadow = 1",
}
_KINDS = {
    "reviews": "('request', 'answer', 'lapse')",
    "outcomes": "('outcome')",
    "containment": "('suspension', 'revival', 'trigger', 'incident', 'void')",
}
# Digests and constants, in which a short word would be found by chance.
_UNSEARCHED = frozenset(
    ("config", "content", "digest", "hash", "keys", "mode", "policies", "subject", "evaluated", "fields")
)


class Found(Value, kw_only=True):
    link: Link
    tool: str | None


class SearchPage(Value, kw_only=True):
    """Pass `next` as `before` for the next page. A rare word can leave a page short, or even empty."""

    found: list[Found]
    next: int | None
    reached: int | None  # the time of the last record that was looked at


class SearchRecords(Query[SearchPage], kw_only=True, tag="search"):
    """A record fits when each word of `text` is in one of its values, in any case."""

    text: Annotated[str, Meta(max_length=256)] = ""
    show: Show | None = None
    agent: Name | None = None
    run: Name | None = None
    tool: Name | None = None
    rule: Name | None = None
    since: Count | None = None
    until: Count | None = None
    before: Count | None = None
    limit: Limit = 100


Batch = tuple[list[Row], int, int]  # rows of id, time, tool and body; the id it got down to; its work


def search_records(tenant: Tenant, query: SearchRecords) -> SearchPage:
    words = query.text.casefold().split()
    stored = [encode(word)[1:-1].decode() for word in words]
    is_signalled = query.rule is not None or query.show in _SIGNALS
    page, work = SearchPage(found=[], next=None, reached=None), 0
    for rows, lowest, cost in (_signalled if is_signalled else _every)(tenant, query):
        for record, at, tool, body in rows:
            page.reached = at
            if words:
                text = body.decode().casefold()
                if stored[0] not in text or not all(word in text for word in stored):
                    continue
            link, work = read_link(body), work + DECODE_WORK
            if not words or _holds(link, words):
                page.found.append(Found(link=link, tool=tool))
            if len(page.found) == query.limit or work > PAGE_WORK:
                page.next = record
                return page
        if (work := work + cost) > PAGE_WORK:
            page.next = lowest
            break
    return page


def _holds(link: Link, words: list[str]) -> bool:
    text = " ".join([link.run, *_values(msgspec.to_builtins(link.record))]).casefold()
    return all(word in text for word in words)


def _values(value: Any) -> Iterator[str]:
    if type(value) is dict:
        for name, item in value.items():
            if name in ("numbers", "values", "receipt"):  # their keys are the user's own
                yield from map(str, item.values())
            elif name not in _UNSEARCHED and name not in ("deadline", "expiresAt", "idempotentUntil"):
                yield from _values(item)
    elif type(value) in (list, tuple):
        for item in value:
            yield from _values(item)
    elif type(value) is str:
        yield value


def _record_filter(query: SearchRecords) -> tuple[str, list[Any]]:
    conditions = {"c.tool = ?": query.tool, "c.at >= ?": query.since, "c.at < ?": query.until}
    given = {sql: value for sql, value in conditions.items() if value is not None}
    kinds = [f"c.kind IN {_KINDS[query.show]}"] if query.show in _KINDS else []
    return "".join(f" AND {sql}" for sql in (*given, *kinds)), list(given.values())


def _signalled(tenant: Tenant, query: SearchRecords) -> Iterator[Batch]:
    """The decisions in which a rule warned, held or blocked, or would have."""
    clause, values = where(tenant.name, {"s.rule = ?": query.rule, "s.agent = ?": query.agent}, "s.")
    if query.show in _SIGNALS:
        clause += f" AND {_SIGNALS[query.show]}"
    first, before = 0, 2**62 if query.before is None else query.before
    if query.run is not None:
        keys = tenant.store.query(
            "SELECT key FROM runs WHERE tenant = ? AND id = ?", (tenant.name, query.run)
        )
        first = record_id(keys[0][0], 0) if keys else before
        before = min(before, first + MAX_SEQ + 1)
    signals = f"FROM signals s {clause} AND s.record >= ? AND s.record < ?"
    filtered, more = _record_filter(query)
    while records := tenant.store.query(
        f"SELECT s.record {signals} ORDER BY s.record DESC LIMIT {BATCH}", [*values, first, before]
    ):
        lowest = records[-1][0]
        rows = tenant.store.query(
            f"SELECT c.id, c.at, c.tool, c.body FROM records c WHERE c.id IN (SELECT s.record {signals})"
            f"{filtered} ORDER BY c.id DESC",
            [*values, lowest, before, *more],
        )
        yield rows, lowest, 3 * len(records)
        if len(records) < BATCH:
            return
        before = lowest


def _every(tenant: Tenant, query: SearchRecords) -> Iterator[Batch]:
    filtered, values = _record_filter(query)
    select = f"SELECT c.id, c.at, c.tool, c.body FROM records c WHERE c.id >= ? AND c.id <= ?{filtered}"
    for first, last, records in _ranges(tenant, query):
        rows = tenant.store.query(f"{select} ORDER BY c.id DESC", [first, last, *values])
        yield rows, first, QUERY_WORK + len(rows) + (records - len(rows)) // 3


def _ranges(tenant: Tenant, query: SearchRecords) -> Iterator[tuple[int, int, int]]:
    """The first and last ids of a batch of records, and their number. Neighbouring runs share a batch."""
    before = 2**62 if query.before is None else query.before
    conditions = {
        "agent = ?": query.agent,
        "id = ?": query.run,
        "updated_at >= ?": query.since and query.since - LEASE,  # a run's row may lag by that much
        "started_at < ?": query.until,
    }
    clause, values = where_runs(tenant.name, conditions)
    keys = f"SELECT key FROM runs {clause} AND key <= ? ORDER BY key DESC LIMIT {BATCH}"
    select = f"SELECT key, seq FROM run_heads WHERE key IN ({keys}) ORDER BY key DESC"
    newest, first, last, records = before >> SEQ_BITS, 0, 0, 0
    while runs := tenant.store.query(select, [*values, newest]):
        for key, seq in runs:
            start, end = record_id(key, 1), min(record_id(key, seq), before - 1)
            while end >= start:
                if records and (records >= BATCH or first >> SEQ_BITS > key + 1):
                    yield first, last, records
                    records = 0
                first, last = max(start, end - BATCH + 1), last if records else end
                records, end = records + end - first + 1, first - 1
        newest = runs[-1][0] - 1
    if records:
        yield first, last, records
