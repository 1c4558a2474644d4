"""The application: the API, the health checks, and the console behind its sign-in."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from runlatch.core.errors import RunlatchError
from runlatch.server import console, probes, signin
from runlatch.server.api import serve_api
from runlatch.server.background import Background
from runlatch.server.errors import Forbidden, Unauthenticated, explained
from runlatch.server.settings import Settings
from runlatch.server.site import Site


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, Unauthenticated):
        return signin.to_login(request)
    if isinstance(error, HTTPException):
        response = console.error_page(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    return console.error_page(request, *explained(error))


class App:
    def __init__(self, settings: Settings) -> None:
        self.site = Site(settings)
        routes = [*probes.routes, *signin.routes, *console.routes]
        if settings.oidc is not None:
            from runlatch.server.oidc import Provider

            routes = [*Provider(settings.oidc).routes, *routes]
        handlers = dict.fromkeys((RunlatchError, HTTPException, Exception), _failure)
        self._pages = Starlette(routes=routes, exception_handlers=handlers, lifespan=self._lifespan)
        self._pages.state.site = self.site

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        background = Background(self.site.tenants, self.site.settings.seal_seconds)
        yield
        background.stop()
        self.site.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._pages(scope, receive, send)
        site, headers = self.site, dict(scope["headers"])
        if scope["path"].startswith("/v1/"):
            return await serve_api(site, scope, headers, receive, send)
        send = site.edge.confined(send)
        if scope["path"] not in probes.HEALTH_PATHS:  # an orchestrator asks by the machine's own address
            try:
                site.edge.check(scope, headers)
            except Forbidden as error:
                return await PlainTextResponse(str(error), 403)(scope, receive, send)
        await self._pages(scope, receive, send)
