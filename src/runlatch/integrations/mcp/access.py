"""Who may call the proxy over HTTP: the Host and Origin checks, and the bearer token."""

import asyncio
from collections.abc import Collection
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import Request

from runlatch.core.errors import InputError
from runlatch.integrations.mcp import headers
from runlatch.integrations.mcp.identity import RUN_CLAIM, RUN_HEADER, Sender
from runlatch.sdk.address import is_loopback
from runlatch.sdk.tokens import IssuerUnavailable, JwtVerifier, TokenRejected

METADATA = "/.well-known/oauth-protected-resource"


class Rejection(Exception):
    """An HTTP request that goes no further."""

    def __init__(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.status, self.headers = status, headers


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _claim(claims: dict[str, Any], *names: str) -> str | None:
    return next((str(claims[name]) for name in names if claims.get(name)), None)


class Access:
    def __init__(
        self,
        listen: str,
        *,
        issuer: str | None,
        jwks_url: str | None,
        resource: str | None,
        allow_origin: Collection[str],
        run_per_session: bool,
    ) -> None:
        host, _, port = listen.strip().rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 1 << 16):
            raise InputError("--listen takes a port, or HOST:PORT, such as 127.0.0.1:8700.")
        self.host, self.port = host.strip("[]") or "127.0.0.1", int(port)
        self.run_per_session = run_per_session
        if resource is not None and not (_host_of(resource) and resource.startswith(("http://", "https://"))):
            raise InputError("--resource is the proxy's public URL, such as https://mcp.example.com/mcp.")
        self._resource, self._issuer, self._verifier = resource, issuer, None
        self.origins = {origin.lower().rstrip("/") for origin in allow_origin}
        if issuer and jwks_url and resource:
            self._verifier = JwtVerifier(jwks_url, issuer=issuer, audience=resource)
        elif issuer is not None or jwks_url is not None:
            raise InputError("Checking tokens takes all of --issuer, --jwks-url and --resource.")
        elif not is_loopback(self.host):
            raise InputError(
                f"Anyone who reaches {self.host} could call these tools. "
                "Listen on 127.0.0.1, or require tokens with --issuer, --jwks-url and --resource."
            )

    def metadata(self) -> dict[str, Any] | None:
        """RFC 9728."""
        if self._verifier is None:
            return None
        return {
            "resource": self._resource,
            "authorization_servers": [self._issuer],
            "bearer_methods_supported": ["header"],
        }

    def _challenge(self, text: str, error: str = "") -> Rejection:
        parts = urlsplit(self._resource or "")
        address = f"{parts.scheme}://{parts.netloc}{METADATA}{parts.path.rstrip('/')}"
        return Rejection(401, text, {"www-authenticate": f'Bearer {error}resource_metadata="{address}"'})

    def _check_place(self, request: Request) -> None:
        """A web page can reach loopback through the user's browser, also under a name of its own."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        name = _host_of(f"//{host}")
        if (
            self._verifier is None
            and not is_loopback(name)
            and name != _host_of(self._resource or "//localhost")
        ):
            raise Rejection(403, "The proxy does not answer to this Host. Name its address with --resource.")
        is_own = is_loopback(name) and origin == f"http://{host}"
        if origin is not None and not is_own and origin.lower() not in self.origins:
            raise Rejection(403, "This Origin is not allowed. The proxy takes --allow-origin.")

    async def sender(self, request: Request) -> Sender:
        """Raises `Rejection`. The token goes no further than this."""
        self._check_place(request)
        claims: dict[str, Any] = {}
        if self._verifier is not None:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer":
                raise self._challenge("A bearer token is required.")
            try:
                claims = await asyncio.to_thread(self._verifier.claims, token.strip())
            except IssuerUnavailable:
                raise Rejection(
                    503, "The token cannot be checked: the issuer's keys cannot be read."
                ) from None
            except TokenRejected as error:
                raise self._challenge(f"The token is refused: {error}.", 'error="invalid_token", ') from None
        agent, subject = _claim(claims, "client_id", "azp", "sub"), _claim(claims, "sub")
        if self._verifier is not None and agent is None:
            raise self._challenge("The token names no client or subject.", 'error="invalid_token", ')
        return Sender(
            agent=agent,
            principal=None if subject == agent else subject,
            claimed_run=_claim(claims, RUN_CLAIM),
            header_run=request.headers.get(RUN_HEADER),
            headers={
                key: value for key, value in request.headers.items() if key.startswith(headers.PARAMETER)
            },
        )
