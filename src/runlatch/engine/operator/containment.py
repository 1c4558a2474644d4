"""The kill switch."""

from collections.abc import Callable
from typing import Any, TypeVar

from runlatch.core.errors import InputError, NotFound, suggestion
from runlatch.core.records import TENANT_RUN, Actor, Lapsed, Revived, Scope, Started, Suspended, Value, Voided
from runlatch.core.values import decoder, encode
from runlatch.engine.operator.fields import Comment, where
from runlatch.engine.protocol import Act, Name, Query
from runlatch.engine.step import Needs, Step, read_suspension
from runlatch.engine.tenant import Tenant

T = TypeVar("T")

# Calls in flight are looked for among the runs that were active this recently.
IN_FLIGHT_HORIZON = 86_400_000

_read_reply: Callable[[bytes], Any] = decoder(object).decode


class InFlight(Value, kw_only=True):
    run: str
    tool: str
    operation: str
    effect: str


class Containment(Value, kw_only=True):
    voided: list[str]  # requests and unspent approvals
    in_flight: list[InFlight]  # their results will be withheld
    is_known: bool  # false where no run has this id or agent, which may be a typo


class SuspensionRow(Value, kw_only=True):
    scope: Scope
    target: str
    actor: Actor
    reason: str
    at: int


class Kill(Act[Containment], kw_only=True, tag="kill"):
    scope: Scope
    target: Name | None = None  # none for the tenant
    reason: Comment = ""


class Revive(Act[None], kw_only=True, tag="revive"):
    roles = ("admin",)
    scope: Scope
    target: Name | None = None
    reason: Comment = ""


class ListSuspensions(Query[list[SuspensionRow]], kw_only=True, tag="suspensions"):
    pass


def tenant_step(
    tenant: Tenant, work: Callable[[Step], T], *, exclusive: bool = False, attempt: str = ""
) -> T:
    """A durable step on the tenant's own chain. `exclusive` waits for every step under way."""

    def started(step: Step) -> T:
        if not step.state.seq:
            step.start(Started(tenant=tenant.name, agent="runlatch"))
        step.durable = True
        return work(step)

    needs = Needs(exclusive=exclusive)
    return tenant.step(TENANT_RUN, started, lambda _: needs, attempt=attempt, reply=_read_reply)


def _target(scope: Scope, target: str | None) -> str:
    if (scope == "tenant") != (target is None):
        raise InputError("A run, an agent or a tool needs its name, and the tenant takes none.")
    return target or ""


def suspend(step: Step, record: Suspended) -> None:
    """Needs an exclusive `tenant_step`, so that no call is admitted after it."""
    step.append(record)
    insert = "INSERT INTO suspensions VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    step.writes.append(
        (insert, (step.tenant.name, f"{record.scope}:{record.target}", step.now, encode(record)))
    )


def kill(tenant: Tenant, act: Kill, actor: Actor) -> Containment:
    target, tools = _target(act.scope, act.target), tenant.program.tools
    if act.scope == "tool" and target not in tools and not tenant.program.rulebook.shadow:
        raise NotFound(f"There is no tool {target}.{suggestion(target, tools)}")
    record = Suspended(
        scope=act.scope, target=target, actor=actor, reason=act.reason or "no reason was given"
    )
    tenant_step(tenant, lambda step: suspend(step, record), exclusive=True, attempt=act.attempt)
    return contain(tenant, act.scope, target)


def contain(tenant: Tenant, scope: Scope, target: str) -> Containment:
    """Voids the requests, approvals and headroom in a scope, and lists its calls in flight."""
    store, now = tenant.store, tenant.store.now()
    agent, run, tool = (target if scope == each else None for each in ("agent", "run", "tool"))
    live = "(status IN ('pending', 'approved') OR (status = 'spent' AND more > 0 AND expires_at > ?))"
    clause, values = where(tenant.name, {live: now, "agent = ?": agent, "run = ?": run, "tool = ?": tool})
    runs = {name for (name,) in store.query(f"SELECT DISTINCT run FROM requests {clause}", values)}
    clause, values = where(tenant.name, {"agent = ?": agent, "id = ?": run})
    is_known = bool(store.query(f"SELECT 1 FROM runs {clause} LIMIT 1", values))
    active = f"SELECT id FROM run_heads {clause} AND flights > 0 AND updated_at > ?"
    runs |= {name for (name,) in store.query(active, [*values, now - IN_FLIGHT_HORIZON])}
    containment = Containment(voided=[], in_flight=[], is_known=is_known)

    def work(step: Step) -> None:
        state = step.state
        for asked in [request.asked for request in state.requests.values()]:
            if tool is None or (asked.call is not None and asked.call.tool == tool):
                step.append(Lapsed(request=asked.request, status="voided"))
                containment.voided.append(asked.request)
        if any(tool in (None, room.tool) for room in state.headroom.values()):
            step.append(Voided(tool=tool))
        containment.in_flight += [
            InFlight(run=state.run, tool=call.tool, operation=call.operation, effect=call.effect)
            for call in (flight.call for flight in state.flights.values())
            if tool in (None, call.tool)
        ]
        step.durable = bool(step.writes)

    for name in sorted(runs):
        tenant.step(name, work)
    return containment


def revive(tenant: Tenant, act: Revive, actor: Actor) -> None:
    target = _target(act.scope, act.target)
    which = (tenant.name, f"{act.scope}:{target}")
    select = ("SELECT 1 FROM suspensions WHERE tenant = ? AND name = ?", which)
    if tenant.store.query(*select):
        contain(tenant, act.scope, target)  # the kill may have been cut short, and no approval outlives one

    def work(step: Step) -> None:
        if not step.transaction.read(select)[0]:
            raise NotFound(f"The {f'{act.scope} {target}'.strip()} is not suspended.")
        step.append(Revived(scope=act.scope, target=target, actor=actor, reason=act.reason))
        step.writes.append(("DELETE FROM suspensions WHERE tenant = ? AND name = ?", which))

    tenant_step(tenant, work, attempt=act.attempt)


def list_suspensions(tenant: Tenant, _: ListSuspensions) -> list[SuspensionRow]:
    rows = tenant.store.query("SELECT at, body FROM suspensions WHERE tenant = ? ORDER BY at", (tenant.name,))
    return [
        SuspensionRow(scope=each.scope, target=each.target, actor=each.actor, reason=each.reason, at=at)
        for at, each in ((at, read_suspension(body)) for at, body in rows)
    ]
