"""Why a run was stopped: its totals as the rules saw them, and the earlier calls behind a match."""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from runlatch.core.errors import NotFound
from runlatch.core.paths import Path
from runlatch.core.program import Program
from runlatch.core.records import Call, Judged, Link, Match, Value
from runlatch.core.rulebook import Decision
from runlatch.core.values import NUMBER_TYPES
from runlatch.engine.operator.fields import Count
from runlatch.engine.operator.ledger import read_rulebook
from runlatch.engine.operator.trail import find_run
from runlatch.engine.protocol import Name, Query
from runlatch.engine.runs import read_link
from runlatch.engine.step import read_operation
from runlatch.engine.tenant import Tenant
from runlatch.store.schema import MAX_SEQ, record_id

SAMPLES, SAMPLE_SIZE = 80, 12  # a longer run is read at this many places, for this many records each
MARKED_STOPS = 100
LOOK_BACK = 50_000  # records
SHOWN_CALLS = 2

_DECISIONS = "SELECT body FROM records WHERE id > ? AND id <= ? AND kind = 'decision'"
_STOPS = (
    "SELECT record FROM signals WHERE tenant = ? AND record > ? AND record <= ? ORDER BY record DESC LIMIT ?"
)


class Point(Value, kw_only=True):
    seq: int
    value: Decimal  # the most that it could be, were the call at `seq` to run
    stop: Decision | None = None  # of a rule that read it here


class Totals(Value, kw_only=True):
    points: dict[str, list[Point]]  # by path
    conditions: dict[str, Any]  # the JSON Logic of each rule that reads one, as of the newest point
    sampled: bool


class ShowTotals(Query[Totals], kw_only=True, tag="totals"):
    """The counts and sums that a run's decisions read. A long run gives a sample, and its newest stops."""

    run: Name


class Cause(Value, kw_only=True):
    link: Link
    roles: list[str]
    follows_others: bool = False  # still earlier calls have the same role


class Chain(Value, kw_only=True):
    decision: Link
    causes: list[Cause]  # in the order of the run
    conditions: dict[str, Any]  # of the matched rules, as they were then
    spans_runs: bool  # calls in other runs may count too
    is_cut: bool  # causes may lie further back than it looked


class ShowChain(Query[Chain | None], kw_only=True, tag="chain"):
    """Explains the decision behind a request, the one numbered `seq`, or else the run's newest stop."""

    run: Name
    seq: Count | None = None
    request: Name | None = None


@lru_cache(8)
def _compiled(rulebook: bytes) -> Program:
    return Program(read_rulebook(rulebook))


def _program(tenant: Tenant, config: str) -> Program:
    if config == tenant.program.hash:
        return tenant.program
    select = "SELECT body FROM configs WHERE tenant = ? AND hash = ?"
    return _compiled(bytes(tenant.store.query(select, (tenant.name, config))[0][0]))


def _conditions(program: Program) -> dict[str, Any]:
    return {rule.id: rule.when for policy in program.rulebook.policies for rule in policy.rules}


def show_totals(tenant: Tenant, query: ShowTotals) -> Totals:
    run = find_run(tenant, query.run)
    base, sampled = record_id(run.cursor, 0), run.records > SAMPLES * SAMPLE_SIZE
    ranges = [(base, base + run.records)]
    if sampled:
        starts = (base + (run.records - SAMPLE_SIZE) * place // (SAMPLES - 1) for place in range(SAMPLES))
        stops = tenant.store.query(_STOPS, (tenant.name, *ranges[0], MARKED_STOPS))
        ranges = [(start, start + SAMPLE_SIZE) for start in starts] + [(at - 1, at) for (at,) in stops]
    select = " UNION ALL ".join([_DECISIONS] * len(ranges))
    rows = tenant.store.query(select, [bound for bounds in ranges for bound in bounds])
    links = {link.seq: link.record for link in (read_link(body) for (body,) in rows)}
    points: dict[str, list[Point]] = {}
    config = tenant.program.hash
    for seq, record in sorted(links.items()):
        assert type(record) is Judged
        for path, value in record.evaluated.items():
            most: Any = value.get("high") if type(value) is dict else value
            if type(most) in NUMBER_TYPES and _is_total(path):
                stopped = (m.decision for m in record.matches if path in m.fields and _is_stop(m))
                points.setdefault(path, []).append(
                    Point(seq=seq, value=Decimal(most), stop=next(stopped, None))
                )
                config = record.config
    return Totals(points=points, conditions=_conditions(_program(tenant, config)), sampled=sampled)


def _is_total(path: str) -> bool:
    is_fact = path.startswith(("context.run.", "context.windows."))
    return is_fact and (path.endswith(".calls") or ".numericSums." in path)


def _is_stop(match: Match) -> bool:
    return match.decision != "allow" and not match.covered


def show_chain(tenant: Tenant, query: ShowChain) -> Chain | None:
    run = find_run(tenant, query.run)
    base = record_id(run.cursor, 0)
    if query.request is not None:
        select = "SELECT record FROM requests WHERE tenant = ? AND run = ? AND id = ?"
        rows = tenant.store.query(select, (tenant.name, run.id, query.request))
    elif query.seq is not None:
        rows = [(base + min(query.seq, MAX_SEQ),)]
    elif not (rows := tenant.store.query(_STOPS, (tenant.name, base, base + run.records, 1))):
        return None
    # A request follows its decision, with at most the lapse of an older request between them.
    last, reach = rows[0][0] if rows else 0, 1 if query.request is None else 3
    if not (found := tenant.store.query(f"{_DECISIONS} ORDER BY id DESC", (last - reach, last))):
        raise NotFound(f"The run {run.id} has no such decision.")
    return _Explainer(tenant, base, read_link(found[0][0])).chain()


class _Explainer:
    def __init__(self, tenant: Tenant, base: int, decision: Link) -> None:
        assert type(decision.record) is Judged
        self._tenant, self._base, self._decision, self._record = tenant, base, decision, decision.record
        self._program = _program(tenant, decision.record.config)
        self._causes: dict[int, Cause] = {}
        self._is_cut = False

    def chain(self) -> Chain:
        record, call = self._record, self._record.call
        fields = list(dict.fromkeys(name for match in record.matches for name in match.fields))
        tool = call.tool if call else self._tool_of(record.ticket)
        plan = self._program.plan(record.gate, tool)
        paths = {name: path for name in fields if (path := plan.own.get(name) or plan.shared.get(name))}
        for subject, period in dict.fromkeys(
            (path.subject, path.series.period if path.series else None)
            for path in paths.values()
            if path.subject
        ):
            self._tally(subject, period, f"counts in {subject}")
        for name, path in paths.items():
            if path.source == "sequence" and record.evaluated.get(name):
                self._sequence(name.split(".")[2], path)
        if call is not None:
            self._provenance(call, fields)
        rules = _conditions(self._program)
        return Chain(
            decision=self._decision,
            causes=[self._causes[seq] for seq in sorted(self._causes)],
            conditions={match.rule: rules[match.rule] for match in record.matches if match.rule in rules},
            spans_runs=not plan.shared.keys().isdisjoint(fields),
            is_cut=self._is_cut,
        )

    def _tool_of(self, seq: int | None) -> str | None:
        rows = self._tenant.store.query("SELECT tool FROM records WHERE id = ?", (self._base + (seq or 0),))
        return rows[0][0] if rows else None

    def _add(self, link: Link, role: str) -> Cause:
        cause = self._causes.setdefault(link.seq, Cause(link=link, roles=[]))
        if role not in cause.roles:
            cause.roles.append(role)
        return cause

    def _add_record(self, seq: int, role: str) -> None:
        for (body,) in self._tenant.store.query("SELECT body FROM records WHERE id = ?", (self._base + seq,)):
            self._add(read_link(body), role)

    def _calls(self, tools: Iterable[str], before: int, fits: Callable[[Call], bool]) -> Iterator[Link]:
        """The admitted calls before a record, the latest first."""
        if not (names := list(tools)):
            return
        select = f"{_DECISIONS} AND tool IN ({', '.join('?' * len(names))}) ORDER BY id DESC LIMIT ?"
        floor, last = max(before - LOOK_BACK, 0), before - 1
        for size in (16, 1000):
            rows = self._tenant.store.query(select, [self._base + floor, self._base + last, *names, size])
            for link in (read_link(body) for (body,) in rows):
                record, last = link.record, link.seq - 1
                if type(record) is Judged and record.call and record.passed() and fits(record.call):
                    yield link
            if len(rows) < size:
                self._is_cut |= floor > 0
                return
        self._is_cut = True

    def _tally(self, subject: str, period: int | None, role: str) -> None:
        tools = [name for name, tool in self._program.tools.items() if subject in tool.subjects]
        since, shown = self._decision.at - period if period else 0, list[Cause]()
        for link in self._calls(tools, self._decision.seq, lambda call: subject in call.entry().subjects):
            if link.at < since:
                return
            if len(shown) == SHOWN_CALLS:
                shown[-1].follows_others = True
                return
            shown.append(self._add(link, role))

    def _sequence(self, name: str, path: Path) -> None:
        series, call, before = path.series, self._record.call, self._decision.seq
        assert series is not None
        last = len(series.steps) - 1
        for index in range(last - (call is not None and last in series.hits(call)), -1, -1):
            step = series.steps[index]
            tools = [t.name for t in self._program.tools.values() if step == t.name or step in t.labels]
            calls = self._calls(tools, before, lambda call, step=step: step in (call.tool, *call.labels))  # type: ignore[misc]
            if (link := next(calls, None)) is None:
                return
            before = self._add(link, f"step {index + 1} of {name}").link.seq

    def _provenance(self, call: Call, fields: list[str]) -> None:
        rules = {match.rule for match in self._record.matches}
        if call.trace and ("ledger-instruction" in rules or "context.action.provenance" in fields):
            for origin in call.trace.origins:
                if origin.seq is not None:
                    self._add_record(origin.seq, f"{origin.argument or 'the call'}: {origin.why}")
        if call.trace and "context.action.flows" in fields:
            for label in call.trace.flows:
                self._tally(f"labels.{label}", None, f"its result is {label}")
        if call.previous and not rules.isdisjoint(("ledger-retry", "identity-conflict")):
            select = "SELECT body FROM operations WHERE tenant = ? AND id = ? AND run = ?"
            which = (self._tenant.name, call.previous.operation, self._decision.run)
            for (body,) in self._tenant.store.query(select, which):
                if (ticket := read_operation(body).ticket) < self._decision.seq:
                    self._add_record(ticket, "the earlier try")
