"""An act that carries an attempt id is done once, and its repeat gets the first reply."""

from collections.abc import Callable
from typing import Any

from runlatch.core.values import decoder, encode
from runlatch.engine.operator.catalog import reply_type
from runlatch.engine.protocol import Act
from runlatch.engine.tenant import Tenant
from runlatch.store.base import transaction


def once(tenant: Tenant, act: Act[Any], perform: Callable[[], Any]) -> Any:
    """Keeps the whole reply, which may come of several steps.

    The process may die before that, so the step that must not be done twice takes the attempt id too.
    """
    if not act.attempt:
        return perform()
    which = (tenant.name, f"\n{act.attempt}")  # no run has the empty id
    if rows := tenant.store.query("SELECT reply FROM attempts WHERE tenant = ? AND id = ?", which):
        return decoder(reply_type(type(act))).decode(rows[0][0])
    reply = perform()
    with transaction(tenant.store, []) as begun:
        keep = "INSERT INTO attempts VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        begun.commit([(keep, (*which, begun.now, encode(reply)))], durable=False)
    return reply
