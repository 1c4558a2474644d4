"""Incidents: warnings, ledger disagreements and triggers that a person should look at."""

from typing import Literal

from runlatch.core.errors import Denied, NotFound
from runlatch.core.records import Actor, Handled, Value
from runlatch.engine.operator.containment import tenant_step
from runlatch.engine.operator.fields import Comment, Count, Limit, where
from runlatch.engine.protocol import Act, Name, Query
from runlatch.engine.step import Step
from runlatch.engine.tenant import Tenant

IncidentStatus = Literal["open", "acknowledged", "resolved"]


class IncidentRow(Value, kw_only=True):
    id: str
    kind: str
    status: IncidentStatus
    summary: str
    run: str | None
    agent: str | None
    tool: str | None
    occurrences: int
    opened_at: int
    updated_at: int
    handled_by: str | None
    comment: str | None


class ListIncidents(Query[list[IncidentRow]], kw_only=True, tag="incidents"):
    """The most recently active first."""

    resolved: bool = False  # list these too
    before: Count | None = None  # an `updated_at`; the page includes it
    limit: Limit = 100


class Handle(Act[None], kw_only=True, tag="incident"):
    incident: Name
    status: Literal["acknowledged", "resolved"]
    comment: Comment = ""


def list_incidents(tenant: Tenant, query: ListIncidents) -> list[IncidentRow]:
    fields = IncidentRow.__struct_fields__
    conditions = {"status <> ?": None if query.resolved else "resolved", "updated_at <= ?": query.before}
    clause, values = where(tenant.name, conditions)
    select = f"SELECT {', '.join(fields)} FROM incidents {clause} ORDER BY updated_at DESC, id LIMIT ?"
    rows = tenant.store.query(select, [*values, query.limit])
    return [IncidentRow(**dict(zip(fields, row, strict=True))) for row in rows]


def handle(tenant: Tenant, act: Handle, actor: Actor) -> None:
    which = (tenant.name, act.incident)

    def work(step: Step) -> None:
        [rows] = step.transaction.read(("SELECT status FROM incidents WHERE tenant = ? AND id = ?", which))
        if not rows:
            raise NotFound(f"There is no incident {act.incident}. `runlatch incidents` lists them.")
        if rows[0][0] == act.status:
            return
        if rows[0][0] == "resolved":
            raise Denied(f"{act.incident} is already resolved.")
        step.append(Handled(incident=act.incident, status=act.status, actor=actor, comment=act.comment))
        update = "UPDATE incidents SET status = ?, handled_by = ?, comment = ? WHERE tenant = ? AND id = ?"
        step.writes.append((update, (act.status, actor.name, act.comment, *which)))

    tenant_step(tenant, work, attempt=act.attempt)
