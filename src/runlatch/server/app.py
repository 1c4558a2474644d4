"""The application: the API, the health checks, and the console behind its sign-in."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from runlatch.core.errors import RunlatchError
from runlatch.server import console, signin
from runlatch.server.edge import Edge
from runlatch.server.errors import Forbidden, Unauthenticated, status_of
from runlatch.server.settings import Settings
from runlatch.server.site import Site


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, Unauthenticated):
        return signin.to_login(request)
    if isinstance(error, HTTPException):
        response = console.error_page(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    return console.error_page(request, status_of(error), str(error))


class App:
    def __init__(self, settings: Settings) -> None:
        self.site, self._edge = Site(settings), Edge(settings)
        self.pages = Starlette(
            routes=[*signin.routes, *console.routes],
            exception_handlers={RunlatchError: _failure, HTTPException: _failure},
            lifespan=self._lifespan,
        )
        self.pages.state.site = self.site

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        self.site.tenants.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.pages(scope, receive, send)
        send = self._edge.confined(send)
        try:
            self._edge.check(scope, dict(scope["headers"]))
        except Forbidden as error:
            return await PlainTextResponse(str(error), 403)(scope, receive, send)
        await self.pages(scope, receive, send)
