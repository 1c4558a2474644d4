"""Incidents, and the kill switch."""

from starlette.responses import Response
from starlette.routing import Route

from runlatch.core.errors import InputError, NotFound
from runlatch.engine.operator.containment import Containment, Kill, ListSuspensions, Revive
from runlatch.engine.operator.incidents import Handle, ListIncidents
from runlatch.engine.operator.search import SearchRecords
from runlatch.server.console.drawing import draw, go_to
from runlatch.server.console.forms import PAGE, message
from runlatch.server.errors import status_of
from runlatch.server.visits import Visit, page


@page()
async def incidents(visit: Visit) -> Response:
    query = message(ListIncidents, visit.request.query_params, "resolved", "before", limit=PAGE + 1)
    rows = await visit.ask(query)
    return await draw(
        visit,
        "incidents.html",
        rows=rows[:PAGE],
        rest=rows[PAGE:],
        resolved=query.resolved,
        may_handle=visit.may(Handle),
    )


@page(roles=Handle.roles)
async def handle(visit: Visit) -> Response:
    act = message(Handle, visit.form, "incident", "status", "comment")
    await visit.ask(act)
    return go_to("/incidents", done=act.status)


async def _draw_switch(
    visit: Visit, error: Exception | None = None, done: Containment | None = None
) -> Response:
    return await draw(
        visit,
        "kill.html",
        status_of(error) if error else 200,
        rows=await visit.ask(ListSuspensions()),
        typed=visit.form or dict(visit.request.query_params),
        error=str(error or ""),
        done=done,
        may_kill=visit.may(Kill),
        may_revive=visit.may(Revive),
    )


@page()
async def switch(visit: Visit) -> Response:
    return await _draw_switch(visit)


async def _meant(visit: Visit, scope: str, target: str) -> str:
    """A phone adds a space to a word, but an agent must not get away by ending its name with one."""
    if scope in ("agent", "run") and target != target.strip():
        seen = await visit.ask(message(SearchRecords, {scope: target}, scope, limit=1))
        if seen.found:
            return target
    return target.strip()


@page(roles=Kill.roles)
async def kill(visit: Visit) -> Response:
    form = visit.form
    try:
        form["target"] = await _meant(visit, form.get("scope", ""), form.get("target", ""))
        act = message(Kill, form, "scope", "reason", target=form["target"] or None)
        return await _draw_switch(visit, done=await visit.ask(act))
    except (InputError, NotFound) as error:
        return await _draw_switch(visit, error)


@page(roles=Revive.roles)
async def revive(visit: Visit) -> Response:
    await visit.ask(message(Revive, visit.form, "scope", "reason", target=visit.form.get("target") or None))
    return go_to("/kill", done="revived")


routes = [
    Route("/incidents", incidents),
    Route("/incidents/handle", handle, methods=["POST"]),
    Route("/kill", switch),
    Route("/kill/suspend", kill, methods=["POST"]),
    Route("/kill/revive", revive, methods=["POST"]),
]
