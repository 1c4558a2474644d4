"""The console's pages."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from runlatch.server.visits import Visit, page


def login_page(request: Request, *, next: str, error: str | None, oidc: bool) -> Response:
    return PlainTextResponse(error or "Sign in with a link from `runlatch token link NAME`.")


def error_page(request: Request, status: int, message: str) -> Response:
    return PlainTextResponse(message, status)


@page()
async def home(visit: Visit) -> Response:
    return PlainTextResponse(f"Signed in as {visit.identity.name}.")


routes: list[BaseRoute] = [Route("/", home)]
