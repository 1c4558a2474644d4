"""Operations that wait for a person, and a person's word on them."""

from runlatch.core.errors import Denied
from runlatch.core.ledger import Effect
from runlatch.core.lifecycle import HAPPENED, TRANSITIONS, Event, Status
from runlatch.core.operations import FOUND, Operation
from runlatch.core.records import Actor
from runlatch.core.text import timestamp
from runlatch.engine.operator.fields import Limit
from runlatch.engine.protocol import Act, Name, Query
from runlatch.engine.settlement import move_operation
from runlatch.engine.step import read_operation
from runlatch.engine.tenant import Tenant


class ListUnsettled(Query[list[Operation]], kw_only=True, tag="unsettled"):
    """The writes that are in flight, of unknown outcome or partial, oldest first."""

    limit: Limit = 1000


class Reconcile(Act[Status], kw_only=True, tag="reconcile"):
    """A person's word on a write's effect. One that contradicts a success opens an incident instead."""

    operation: Name
    effect: Effect


def list_unsettled(tenant: Tenant, query: ListUnsettled) -> list[Operation]:
    rows = tenant.store.query(
        "SELECT body FROM operations WHERE tenant = ? AND twin IS NOT NULL"
        " AND status IN ('in_flight', 'unknown', 'partial') ORDER BY changed_at LIMIT ?",
        (tenant.name, query.limit),
    )
    return [read_operation(body) for (body,) in rows]


def reconcile(tenant: Tenant, act: Reconcile, actor: Actor) -> Status:
    found = FOUND[act.effect]

    def event(operation: Operation, now: int) -> Event | None:
        status, deadline = operation.status, operation.call.deadline
        if status == "in_flight" and now < deadline and act.effect != "present":
            raise Denied(f"{act.operation} is in flight, and may still land until {timestamp(deadline)}.")
        if operation.call.effect != "write":
            raise Denied(f"{act.operation} is a read, so it has no effect to reconcile.")
        if status in TRANSITIONS[found] or (status in HAPPENED and operation.observed != act.effect):
            return found
        if status in (act.effect, *HAPPENED) or (status, act.effect) == ("not_executed", "absent"):
            return None
        raise Denied(f"{act.operation} is {status.replace('_', ' ')}, so it cannot be found {act.effect}.")

    return move_operation(tenant, act.operation, event, actor, attempt=act.attempt).status
