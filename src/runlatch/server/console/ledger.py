"""The ledger, and the writes that wait for a person's word."""

from typing import get_args

from starlette.responses import Response
from starlette.routing import Route

from runlatch.core.ledger import Disposition
from runlatch.core.lifecycle import HAPPENED, Status
from runlatch.engine.operator.ledger import ListLedger
from runlatch.engine.operator.operations import ListUnsettled, Reconcile
from runlatch.server.console.drawing import draw, go_to
from runlatch.server.console.forms import PAGE, message, period, trimmed
from runlatch.server.visits import Visit, page

SHOWN_DOUBTS = 20


@page()
async def ledger(visit: Visit) -> Response:
    given = trimmed(visit.request.query_params)
    fields = ("agent", "run", "tool", "outcome", "disposition", "before")
    listed = await visit.ask(message(ListLedger, given, *fields, **period(given), limit=PAGE))
    now = await visit.run(visit.engine.tenant.store.now)
    doubts = [
        each
        for each in await visit.ask(ListUnsettled())
        if each.status != "in_flight" or each.call.deadline <= now
    ]
    return await draw(
        visit,
        "ledger.html",
        page=listed,
        doubts=doubts[:SHOWN_DOUBTS],
        more_doubts=len(doubts) > SHOWN_DOUBTS,
        may_reconcile=visit.may(Reconcile),
        outcomes=("unsettled", "held", "blocked", "retried", *get_args(Status)),
        dispositions=get_args(Disposition),
    )


@page(roles=Reconcile.roles)
async def reconcile(visit: Visit) -> Response:
    act = message(Reconcile, visit.form, "operation", "effect")
    is_disputed = await visit.ask(act) in HAPPENED and act.effect != "present"
    return go_to("/ledger", done="disputed" if is_disputed else act.effect)


routes = [Route("/ledger", ledger), Route("/ledger/reconcile", reconcile, methods=["POST"])]
