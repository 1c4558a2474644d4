"""A signed-in person's request to a page: their identity, their form, and their way to the engine."""

import hmac
from collections.abc import Awaitable, Callable, Collection
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from runlatch.core.errors import InputError
from runlatch.engine.protocol import Act, Query, Role
from runlatch.server.access import Caller
from runlatch.server.edge import client_address, read_body
from runlatch.server.errors import Forbidden
from runlatch.server.site import site_of

T = TypeVar("T")
Endpoint = Callable[[Request], Awaitable[Response]]

MAX_FORM_BYTES = 64 << 10


class Visit:
    def __init__(self, request: Request, caller: Caller, csrf: str, form: dict[str, str]) -> None:
        self.request, self.csrf, self.form = request, csrf, form
        self.identity, self.actor = caller.identity, caller.identity.actor
        self.engine = caller.hosted.engine
        self._caller = caller

    def may(self, message: type[Query[Any]] | type[Act[Any]]) -> bool:
        return self.identity.role in message.roles

    async def ask(self, message: Query[T] | Act[T]) -> T:
        """Runs an operator's message as this person, if their role allows it."""
        return await self.run(self._caller.perform, message)

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs something that blocks, off the event loop."""
        return await self._caller.hosted.lanes.operators.run(function, *arguments)


async def read_form(request: Request) -> dict[str, str]:
    body = await read_body(request.receive, request.headers.get("content-length"), MAX_FORM_BYTES)
    try:
        return dict(parse_qsl(body.decode(), keep_blank_values=True, errors="strict"))
    except UnicodeError:
        raise InputError("The form is not UTF-8.") from None


async def visit_of(request: Request) -> Visit:
    """Raises unless someone is signed in and a request that changes something has their CSRF token."""
    site = site_of(request)
    secret = request.cookies.get(site.cookie, "")
    caller = await site.access.identify("session", secret, client_address(request.scope))
    csrf, form = hmac.new(secret.encode(), b"csrf", "sha256").hexdigest(), {}
    if request.method not in ("GET", "HEAD"):
        form = await read_form(request)
        given = form.pop("csrf", None) or request.headers.get("x-csrf-token", "")
        if not hmac.compare_digest(given.encode(), csrf.encode()):
            raise Forbidden("The form is from another session. Reload the page, and try again.")
    request.state.visit = Visit(request, caller, csrf, form)
    return request.state.visit  # type: ignore[no-any-return]


def page(
    roles: Collection[Role] = Query.roles,
) -> Callable[[Callable[[Visit], Awaitable[Response]]], Endpoint]:
    """Makes an endpoint that only a signed-in person with one of these roles reaches."""

    def decorate(handler: Callable[[Visit], Awaitable[Response]]) -> Endpoint:
        @wraps(handler)
        async def endpoint(request: Request) -> Response:
            visit = await visit_of(request)
            visit._caller.require(roles)
            return await handler(visit)

        return endpoint

    return decorate
