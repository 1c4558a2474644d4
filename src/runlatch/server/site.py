"""What one worker holds."""

import asyncio

from starlette.requests import Request

from runlatch.server.access import Access
from runlatch.server.edge import Edge
from runlatch.server.settings import Settings
from runlatch.server.telemetry import Telemetry
from runlatch.server.tenants import Tenants


class Site:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.edge = settings, Edge(settings)
        self.tenants = Tenants(settings)
        self.first_tenant = self.tenants.all()[0].name
        self.access = Access(settings, self.tenants)
        self.telemetry = Telemetry(settings.workers)
        self.readiness: tuple[float, asyncio.Future[list[bool]]] | None = None  # good until, and the answers
        self.is_secure = settings.url.startswith("https://")
        # The prefix keeps a neighbouring host from planting the cookie. Browsers allow it only over TLS.
        self.cookie = "__Host-runlatch" if self.is_secure else f"runlatch-{settings.port}"

    def close(self) -> None:
        self.telemetry.close()
        self.tenants.close()


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site
