"""What one worker holds."""

from starlette.requests import Request

from runlatch.server.access import Access
from runlatch.server.settings import Settings
from runlatch.server.tenants import Tenants


class Site:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tenants = Tenants(settings)
        self.access = Access(settings, self.tenants)
        self.is_secure = settings.url.startswith("https://")
        # The prefix keeps a neighbouring host from planting the cookie. Browsers allow it only over TLS.
        self.cookie = "__Host-runlatch" if self.is_secure else f"runlatch-{settings.port}"


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site
