"""Turns a template into a response, and serves the assets."""

import time
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from runlatch.core.text import describe, moment, timestamp
from runlatch.engine.operator.counts import COUNT_CAP, ShowCounts
from runlatch.sdk import describe as words
from runlatch.server.console import text
from runlatch.server.visits import Visit

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ASSETS = {path.name: path.read_bytes() for path in Path(__file__).with_name("assets").iterdir()}
_VERSION = sha256(b"".join(_ASSETS[name] for name in sorted(_ASSETS))).hexdigest()[:12]


def url(path: str, kept: dict[str, Any] | None = None, /, **parameters: Any) -> str:
    given = {name: value for name, value in ((kept or {}) | parameters).items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def badge(count: int) -> str:
    return f"{COUNT_CAP - 1}+" if count >= COUNT_CAP else str(count or "")


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=text.visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "url": url,
    "words": words,
    "version": _VERSION,
    "now": lambda: int(time.time() * 1000),
}
_templates.filters |= {
    "badge": badge,
    "describe": describe,
    "marked": text.marked,
    "moment": moment,
    "timestamp": timestamp,
}
for _shared in ("shell.html", "page.html", "parts.html", "figures.html"):  # or the first page would wait
    _templates.get_template(_shared)


def _response(template: str, status: int, **context: Any) -> Response:
    return HTMLResponse(_templates.get_template(template).render(context), status)


async def draw(visit: Visit, template: str, status: int = 200, **context: Any) -> Response:
    counts, given = await visit.ask(ShowCounts()), dict(visit.request.query_params)
    context |= {"visit": visit, "counts": counts, "given": given}
    return await visit.run(lambda: _response(template, status, **context))


def go_to(path: str, **parameters: Any) -> Response:
    return RedirectResponse(url(path, **parameters), 303)


def login_page(
    request: Request, *, next: str, error: str | None = None, oidc: bool = False, code: str | None = None
) -> Response:
    return _response("login.html", 200, next=next, error=error, oidc=oidc, code=code)


def error_page(request: Request, status: int, message: str) -> Response:
    visit, phrase = getattr(request.state, "visit", None), HTTPStatus(status).phrase
    message = "" if message == phrase else message.partition(" `runlatch ")[0]  # a hint for a terminal
    return _response("error.html", status, visit=visit, counts=None, code=status, message=message)


async def asset(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _ASSETS:
        raise HTTPException(404)
    is_current = request.query_params.get("v") == _VERSION
    headers = {"cache-control": "max-age=31536000, immutable"} if is_current else {}
    return Response(_ASSETS[name], media_type=_TYPES[Path(name).suffix], headers=headers)


routes = [Route("/assets/{name}", asset)]
