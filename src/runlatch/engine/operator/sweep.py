"""What the passing of time does: requests expire, read-backs fall overdue, and guards lapse."""

from runlatch.core.lifecycle import Event
from runlatch.core.operations import DONE_GUARDS_FOR, Operation
from runlatch.core.records import Actor
from runlatch.core.reviews import expired
from runlatch.engine.protocol import Act
from runlatch.engine.settlement import move_operation
from runlatch.engine.step import Step
from runlatch.engine.tenant import Tenant
from runlatch.store.base import transaction

ATTEMPTS_KEPT_FOR = 600_000
NOTIFICATIONS_KEPT_FOR = 3 * 86_400_000  # also where their channel is no longer in any configuration


class Sweep(Act[None], kw_only=True, tag="sweep"):
    """Changes no decision. A server runs it in the background, and the commands run it before they list."""

    roles = ("reviewer", "auditor", "admin")


def _expire(step: Step) -> None:
    for lapse in expired(step.state, step.now):
        step.append(lapse)


def _overdue(operation: Operation, now: int) -> Event | None:
    return "overdue" if operation.read_back_by is not None and operation.read_back_by <= now else None


def sweep(tenant: Tenant, _: Sweep, __: Actor) -> None:
    store, name, now = tenant.store, tenant.name, tenant.store.now()
    late = (
        "SELECT DISTINCT run FROM requests WHERE tenant = ?"
        " AND status IN ('pending', 'approved') AND expires_at <= ?"
    )
    for (run,) in store.query(late, (name, now)):
        tenant.step(run, _expire)
    unread = "SELECT id FROM operations WHERE tenant = ? AND read_back_by IS NOT NULL AND read_back_by <= ?"
    for (operation,) in store.query(unread, (name, now)):
        move_operation(tenant, operation, _overdue, None)
    lapsed_guards = (
        "UPDATE operations SET twin = NULL WHERE tenant = ? AND twin IS NOT NULL"
        " AND status IN ('present', 'withheld', 'completed') AND changed_at < ?"
    )
    with transaction(store, [(f"sweep:{name}", True)]) as begun:
        begun.commit(
            [
                (lapsed_guards, (name, now - DONE_GUARDS_FOR)),
                ("DELETE FROM attempts WHERE tenant = ? AND at < ?", (name, now - ATTEMPTS_KEPT_FOR)),
                (
                    "DELETE FROM outbox WHERE tenant = ? AND created_at < ?",
                    (name, now - NOTIFICATIONS_KEPT_FOR),
                ),
            ],
            durable=False,
        )
    if tenant.outbox is not None:
        tenant.outbox.retry()
