"""What the ledger's tests share."""

import copy

from runlatch.core.records import Actor
from runlatch.engine.operator.incidents import ListIncidents
from runlatch.engine.operator.ledger import ListLedger
from runlatch.engine.operator.operations import Reconcile
from runlatch.engine.operator.sweep import Sweep

ALICE = Actor(name="alice")
SAFE = {
    "id": "refund-7",
    "at": "2027-03-01T09:00:00Z",
    "agent": "support",
    "environment": "prod",
    "action": {
        "tool": "refund",
        "effect": "write",
        "audience": "https://shop.example",
        "requiredScopes": ["refund"],
    },
    "credential": {
        "reference": "vault://support/7",
        "subject": "support",
        "task": "ticket-7",
        "issuer": "https://id.example",
        "audience": "https://shop.example",
        "environment": "prod",
        "expiresAt": "2027-03-01T09:10:00Z",
        "shared": False,
        "revocation": "https://id.example/revoke",
        "scopes": ["refund"],
    },
    "instruction": {"provenance": "trusted"},
    "impact": {"resource": "orders/7", "maxChanges": 1, "reversible": False, "rollbackOwner": "Zoë"},
    "retry": {"operationId": "op-7", "idempotent": False},
    "evidence": {"method": "read_back", "location": "https://shop.example/orders/7"},
}


def changed(*changes):
    """The safe row, with each (dotted path, value) set."""
    row = copy.deepcopy(SAFE)
    for path, value in changes:
        *parents, name = path.split(".")
        holder = row
        for parent in parents:
            holder = holder[parent]
        holder[name] = value
    return row


def entries(guard, **filters):
    query, found = ListLedger(**filters), []
    while True:
        page = guard.engine.query(query)
        found += page.entries
        if page.next is None:
            return found
        query.before = page.next


def reconcile(guard, operation, effect):
    return guard.engine.act(Reconcile(operation=operation, effect=effect), ALICE)


def incidents(guard):
    guard.engine.act(Sweep(), ALICE)
    return [incident.kind for incident in guard.engine.query(ListIncidents())]
