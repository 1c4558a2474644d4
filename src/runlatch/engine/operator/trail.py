"""The audit trail: runs, and the records of one."""

from typing import Any

from runlatch.core.errors import NotFound
from runlatch.core.records import TENANT_RUN, Link, Value
from runlatch.core.state import RunStatus
from runlatch.engine.operator.fields import Count, Limit, where_runs
from runlatch.engine.protocol import Name, Query
from runlatch.engine.runs import read_link
from runlatch.engine.tenant import Tenant
from runlatch.store.schema import MAX_SEQ, record_id

_RUNS = "SELECT key, id, agent, principal, status, started_at, updated_at, seq, calls, stops FROM run_heads"


class RunRow(Value, kw_only=True):
    cursor: int
    id: str
    agent: str
    principal: str | None
    status: RunStatus
    started_at: int
    updated_at: int
    records: int
    calls: int
    stops: int


class Timeline(Value, kw_only=True):
    run: RunRow
    facts: dict[str, Any]
    links: list[Link]


class ListRuns(Query[list[RunRow]], kw_only=True, tag="runs"):
    """The newest runs first. Pass the last row's `cursor` as `before` for the next page."""

    agent: Name | None = None
    status: RunStatus | None = None
    before: Count | None = None
    limit: Limit = 100


class ShowRun(Query[Timeline], kw_only=True, tag="run"):
    """A run's facts, and a page of its records after the number `after`."""

    run: Name
    after: Count = 0
    limit: Limit = 1000


def _run_row(row: tuple[Any, ...]) -> RunRow:
    return RunRow(**dict(zip(RunRow.__struct_fields__, row, strict=True)))


def list_runs(tenant: Tenant, query: ListRuns) -> list[RunRow]:
    conditions = {
        "agent = ?": query.agent,
        "status = ?": query.status,
        "key < ?": query.before,
        "id <> ?": TENANT_RUN,
    }
    clause, values = where_runs(tenant.name, conditions)
    return list(
        map(
            _run_row,
            tenant.store.query(f"{_RUNS} {clause} ORDER BY key DESC LIMIT ?", [*values, query.limit]),
        )
    )


def find_run(tenant: Tenant, run: str) -> RunRow:
    rows = tenant.store.query(f"{_RUNS} WHERE tenant = ? AND id = ?", (tenant.name, run))
    if not rows:
        raise NotFound(f"There is no run {run}. `runlatch runs` lists them.")
    return _run_row(rows[0])


def show_run(tenant: Tenant, query: ShowRun) -> Timeline:
    run = find_run(tenant, query.run)
    bounds = (
        record_id(run.cursor, min(query.after, MAX_SEQ)),
        record_id(run.cursor, run.records),
        query.limit,
    )
    rows = tenant.store.query("SELECT body FROM records WHERE id > ? AND id <= ? ORDER BY id LIMIT ?", bounds)
    facts = tenant.step(run.id, lambda step: step.state.facts())
    return Timeline(run=run, facts=facts, links=[read_link(body) for (body,) in rows])
