"""Stops, would-be stops and time to review. It reads signals and requests, so allowed calls cost nothing."""

from collections import defaultdict
from statistics import median_low

from runlatch.core.records import Requested, Value
from runlatch.engine.operator.fields import Count, where
from runlatch.engine.protocol import Name, Query
from runlatch.engine.runs import read_link
from runlatch.engine.tenant import Tenant

_COLUMNS = {
    ("warn", 0): "warned",
    ("require_approval", 0): "held",
    ("block", 0): "blocked",
    ("warn", 1): "would_warn",
    ("require_approval", 1): "would_hold",
    ("block", 1): "would_block",
}

Key = tuple[str | None, str | None]  # a rule and an agent; None is all of them


class ReportRow(Value, kw_only=True):
    """A rule's row counts its matches. A row for all rules counts each decision once, as its strongest."""

    rule: str | None = None
    agent: str | None = None
    warned: int = 0
    held: int = 0
    blocked: int = 0
    would_warn: int = 0
    would_hold: int = 0
    would_block: int = 0
    approved: int = 0
    rejected: int = 0
    median_review_ms: int | None = None  # from a request to its last answer
    longest_review_ms: int | None = None


class Report(Value, kw_only=True):
    """Each list has the rows with the most stops first."""

    total: ReportRow
    by_rule: list[ReportRow]
    by_agent: list[ReportRow]
    by_rule_and_agent: list[ReportRow]


class ShowReport(Query[Report], kw_only=True, tag="report"):
    since: Count | None = None
    agent: Name | None = None


class _Rows(dict[Key, ReportRow]):
    def __missing__(self, key: Key) -> ReportRow:
        return self.setdefault(key, ReportRow(rule=key[0], agent=key[1]))

    def add(self, rule: str | None, agent: str, column: str, count: int) -> None:
        for row in (self[rule, agent], self[rule, None]):
            setattr(row, column, getattr(row, column) + count)


def _count_signals(tenant: Tenant, query: ShowReport, rows: _Rows) -> None:
    clause, values = where(tenant.name, {"at >= ?": query.since, "agent = ?": query.agent})
    columns = "rule, agent, decision, shadow"
    matches = f"SELECT {columns}, count(*) FROM signals {clause} GROUP BY {columns}"
    for rule, agent, decision, shadow, count in tenant.store.query(matches, values):
        rows.add(rule, agent, _COLUMNS[decision, shadow], count)

    decisions = ("warn", "require_approval", "block")
    strength = "CASE decision WHEN 'warn' THEN 1 WHEN 'require_approval' THEN 2 ELSE 3 END"
    strongest = (
        f"SELECT min(agent) AS agent, max((1 - shadow) * {strength}) AS enforced, max({strength}) AS would"
        f" FROM signals {clause} GROUP BY record"
    )
    counts = f"SELECT agent, enforced, would, count(*) FROM ({strongest}) d GROUP BY agent, enforced, would"
    for agent, enforced, would, count in tenant.store.query(counts, values):
        if enforced:
            rows.add(None, agent, _COLUMNS[decisions[enforced - 1], 0], count)
        if would > enforced:
            rows.add(None, agent, _COLUMNS[decisions[would - 1], 1], count)


def _time_reviews(tenant: Tenant, query: ShowReport, rows: _Rows) -> None:
    clause, values = where(tenant.name, {"q.created_at >= ?": query.since, "q.agent = ?": query.agent}, "q.")
    answered = tenant.store.query(
        "SELECT q.agent, q.status, q.answered_at - q.created_at, c.body FROM requests q"
        f" JOIN records c ON c.id = q.record {clause} AND q.answered_at IS NOT NULL",
        values,
    )
    times: dict[Key, list[int]] = defaultdict(list)
    for agent, status, took, body in answered:
        asked = read_link(body).record
        assert isinstance(asked, Requested)
        for rule in (None, *{match.rule for match in asked.matches}):
            rows.add(rule, agent, "rejected" if status == "rejected" else "approved", 1)
            times[rule, agent].append(took)
            times[rule, None].append(took)
    for key, each in times.items():
        rows[key].median_review_ms, rows[key].longest_review_ms = median_low(each), max(each)


def show_report(tenant: Tenant, query: ShowReport) -> Report:
    rows = _Rows()
    _count_signals(tenant, query, rows)
    _time_reviews(tenant, query, rows)
    ordered = sorted(
        rows.values(),
        key=lambda r: (-r.held - r.blocked, -r.would_hold - r.would_block, r.rule or "", r.agent or ""),
    )
    return Report(
        total=rows[None, None],
        by_rule=[row for row in ordered if row.rule and not row.agent],
        by_agent=[row for row in ordered if row.agent and not row.rule],
        by_rule_and_agent=[row for row in ordered if row.rule and row.agent],
    )
