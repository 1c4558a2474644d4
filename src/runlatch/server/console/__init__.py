"""The console: pages that the server draws, with one style sheet and one optional script."""

from starlette.routing import BaseRoute

from runlatch.server.console import containment, drawing, evidence, inbox, ledger, policies, trail
from runlatch.server.console.drawing import error_page, login_page

__all__ = ["error_page", "login_page", "routes"]

routes: list[BaseRoute] = [
    route
    for part in (inbox, trail, ledger, containment, policies, evidence, drawing)
    for route in part.routes
]
