"""Signing in to the console, by a one-time link or a token, and signing out."""

import re
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from runlatch.engine.protocol import Role
from runlatch.server import console, credentials, logs
from runlatch.server.credentials import Kind
from runlatch.server.edge import client_address
from runlatch.server.errors import Unauthenticated
from runlatch.server.site import site_of
from runlatch.server.tenants import Hosted
from runlatch.server.visits import Visit, page, read_form

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]{0,2000}")


def own_path(path: str | None) -> str:
    """Where to go after signing in. It is never another site."""
    return path if path and _OWN_PATH.fullmatch(path) else "/"


def to_login(request: Request) -> Response:
    """Sends a stranger to sign in, and then back to the page that they asked for."""
    query = request.scope["query_string"].decode("latin-1")
    back = request.scope["raw_path"].decode("latin-1") + (f"?{query}" if query else "")
    is_page = request.method == "GET" and back != "/"
    return RedirectResponse(f"/login?{urlencode({'next': back})}" if is_page else "/login", 303)


def login_page(request: Request, back: str | None, error: str | None = None, status: int = 401) -> Response:
    has_oidc = site_of(request).settings.oidc is not None
    response = console.login_page(request, next=own_path(back), error=error, oidc=has_oidc)
    response.status_code = status if error else 200
    return response


async def start_session(
    request: Request,
    hosted: Hosted,
    name: str,
    role: Role,
    groups: tuple[str, ...],
    back: str | None,
    *,
    parent: str | None = None,
    until: int | None = None,
) -> Response:
    site, tenant = site_of(request), hosted.engine.tenant

    def issue() -> str:
        lasts = site.settings.session_hours * 3_600_000
        if until is not None:
            lasts = min(lasts, until - tenant.store.now())
        return credentials.issue(tenant, "session", name, role, groups, lasts=lasts, parent=parent)

    secret = await hosted.lanes.operators.run(issue)
    logs.event("signed_in", tenant=tenant.name, actor=name, role=role, credential=parent or "oidc")
    response = RedirectResponse(own_path(back), 303)
    age = site.settings.session_hours * 3600
    response.set_cookie(site.cookie, secret, age, secure=site.is_secure, httponly=True, samesite="lax")
    return response


async def _sign_in(request: Request, kind: Kind, secret: str, back: str | None) -> Response:
    try:
        who, hosted = await site_of(request).access.identify(kind, secret, client_address(request.scope))
    except Unauthenticated as error:
        used = "This link was used, or has expired. `runlatch token link NAME` makes a new one."
        return login_page(request, back, used if kind == "link" else str(error))
    if who.role == "agent":
        return login_page(request, back, "This is an agent's token, and an agent cannot sign in.", 403)
    until = who.expires_at if kind == "token" else None
    return await start_session(
        request, hosted, who.name, who.role, who.groups, back, parent=who.id, until=until
    )


async def login(request: Request) -> Response:
    """A link's GET only draws a button, since chat apps and mail scanners fetch the links that they see."""
    if request.method == "POST":
        form = await read_form(request)
        if "code" in form:
            return await _sign_in(request, "link", form["code"], form.get("next"))
        return await _sign_in(request, "token", form.get("token", "").strip(), form.get("next"))
    back = request.query_params.get("next")
    if code := request.query_params.get("code"):
        return console.login_page(request, next=own_path(back), code=code)
    return login_page(request, back)


@page()
async def logout(visit: Visit) -> Response:
    site = site_of(visit.request)
    await visit.run(credentials.spend, visit.engine.tenant, "session", visit.request.cookies[site.cookie])
    response = RedirectResponse("/login", 303)
    response.delete_cookie(site.cookie, secure=site.is_secure, httponly=True)
    return response


routes = [Route("/login", login, methods=["GET", "POST"]), Route("/logout", logout, methods=["POST"])]
