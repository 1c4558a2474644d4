"""The inbox, one request with its answer, and what the script asks for to keep both fresh."""

import secrets
import shlex
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runlatch.core.errors import Denied, InputError, NotFound
from runlatch.core.records import Actor
from runlatch.core.reviews import answerable_groups
from runlatch.core.values import encode
from runlatch.engine.operator.counts import ShowCounts
from runlatch.engine.operator.explain import ShowChain
from runlatch.engine.operator.reviews import Answer, ListRequests, RequestRow, ShowRequest
from runlatch.server.console.charts import gauges
from runlatch.server.console.drawing import badge, draw, go_to
from runlatch.server.console.forms import PAGE, message
from runlatch.server.errors import status_of
from runlatch.server.site import site_of
from runlatch.server.visits import Visit, page


class Field(NamedTuple):
    """One argument of the frozen call, or the whole of other content. Nothing is cut."""

    name: str | None
    text: str
    is_text: bool


def _field(name: str | None, value: Any) -> Field:
    if type(value) is str:
        return Field(name, value, True)
    return Field(name, msgspec.json.format(encode(value), indent=2).decode(), False)


def _fields(frozen: Any) -> list[Field]:
    if type(frozen) is dict:
        return [_field(name, value) for name, value in frozen.items()]
    return [] if frozen is None else [_field(None, frozen)]


def _waiting(row: RequestRow) -> set[str]:
    answered = {group for answer in row.answers for group in answer.groups}
    return {match.approvers or "" for match in row.matches} - answered


def _obstacle(visit: Visit, row: RequestRow, actor: Actor | None = None) -> str | None:
    """Why this person cannot answer a pending request."""
    if not visit.may(Answer):
        return "An auditor can read a request, and cannot answer it."
    program = visit.engine.tenant.program
    try:
        answerable_groups(program, actor or visit.actor, row.principal, "this request", _waiting(row))
    except Denied as error:
        return str(error)
    return None


def _joining_command(visit: Visit, row: RequestRow) -> str | None:
    """For an admin who lacks only the group, as the first one does. With OIDC, the grants give groups."""
    settings, tenant, actor = site_of(visit.request).settings, visit.engine.tenant, visit.actor
    if visit.identity.role != "admin" or settings.oidc is not None:
        return None
    rulebook = tenant.program.rulebook
    wanted = {*actor.groups, *(group or rulebook.default_approvers for group in _waiting(row))}
    groups = tuple(group for group in rulebook.approvers if group in wanted)
    if _obstacle(visit, row, msgspec.structs.replace(actor, groups=groups)):
        return None
    words = ["runlatch", "token", "link", actor.name, "--role", "admin"]
    words += [word for group in groups for word in ("--group", group)]
    return shlex.join([*words, "--url", settings.url, "-c", str(tenant.config.files[0].absolute())])


def _state(row: RequestRow) -> str:
    return f"{row.status}-{len(row.answers)}"


async def _find(visit: Visit, request: str) -> RequestRow:
    rows = await visit.ask(message(ListRequests, {}, request=request, status=None))
    if not rows:
        raise NotFound(f"There is no request {request}.")
    return rows[0]


@page()
async def inbox(visit: Visit) -> Response:
    """The oldest first, so that a new request joins at the end and moves no other."""
    given = {"after": "0", **visit.request.query_params}
    rows = await visit.ask(message(ListRequests, given, "after", limit=PAGE + 1))
    yours = {row.id for row in rows if not _obstacle(visit, row)}
    return await draw(visit, "inbox.html", rows=rows[:PAGE], rest=rows[PAGE:], yours=yours, gauges=gauges)


@page()
async def history(visit: Visit) -> Response:
    given = visit.request.query_params
    query = message(ListRequests, given, "before", status=given.get("status") or None, limit=PAGE + 1)
    rows = await visit.ask(query)
    return await draw(visit, "history.html", rows=rows[:PAGE], rest=rows[PAGE:])


async def _draw_request(visit: Visit, error: Exception | None = None) -> Response:
    row = await _find(visit, visit.request.path_params["id"])
    if visit.may(ShowRequest):
        row = await visit.ask(ShowRequest(request=row.id))
    chain = await visit.ask(ShowChain(run=row.run, request=row.id))
    assert chain is not None
    queue = await visit.ask(ListRequests(after=0, limit=PAGE))
    obstacle = _obstacle(visit, row) if row.status == "pending" else None
    return await draw(
        visit,
        "request.html",
        status_of(error) if error else 200,
        row=row,
        state=_state(row),
        chain=chain,
        gauges=gauges,
        fields=_fields(row.frozen),
        obstacle=obstacle,
        joining=obstacle and _joining_command(visit, row),
        following=next((each for each in queue if each.id != row.id and not _obstacle(visit, each)), None),
        error=str(error or ""),
        nonce=secrets.token_hex(8),
    )


@page()
async def request(visit: Visit) -> Response:
    return await _draw_request(visit)


@page(roles=Answer.roles)
async def answer(visit: Visit) -> Response:
    form, name = visit.form, visit.request.path_params["id"]
    try:
        if form.get("answer") not in ("approve", "reject"):
            raise InputError("Choose Approve or Reject.")
        approved = form["answer"] == "approve"
        # A double click sends the same form twice, and gets one answer.
        attempt = sha256(encode([name, visit.csrf, form])).hexdigest()
        typed = ("comment", "more") if approved else ("comment",)
        await visit.ask(message(Answer, form, *typed, request=name, approved=approved, attempt=attempt))
    except (Denied, InputError) as error:
        return await _draw_request(visit, error)
    return go_to(f"/requests/{name}", answered=1)


@page()
async def live(visit: Visit) -> Response:
    counts = msgspec.structs.asdict(await visit.ask(ShowCounts()))
    news: dict[str, Any] = {"counts": {name: badge(count) for name, count in counts.items()}}
    if name := visit.request.query_params.get("request"):
        row = await _find(visit, name)
        news |= {"state": _state(row), "status": row.status}
    return JSONResponse(news)


routes = [
    Route("/", inbox),
    Route("/requests", history),
    Route("/requests/{id}", request),
    Route("/requests/{id}/answer", answer, methods=["POST"]),
    Route("/live", live),
]
