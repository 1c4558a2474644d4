"""What every request passes first: the Host and Origin checks, and the headers that confine a browser."""

import asyncio
from urllib.parse import urlsplit

from starlette.types import Message, Receive, Scope, Send

from runlatch.core.errors import InputError
from runlatch.server.errors import Forbidden, TooLarge
from runlatch.server.settings import Settings

Headers = dict[bytes, bytes]

BODY_TIMEOUT = 60  # seconds

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_PAGE_HEADERS = (
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),  # under no-referrer, a browser's forms say `Origin: null`
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
)


class Edge:
    def __init__(self, settings: Settings) -> None:
        self._hosts = {(f"[{host}]" if ":" in host else host).encode() for host in settings.hosts}
        self._public = urlsplit(settings.url).netloc.lower().encode()
        self._headers = list(_PAGE_HEADERS)
        if settings.url.startswith("https://"):
            self._headers.append((b"strict-transport-security", b"max-age=31536000"))

    def check(self, scope: Scope, headers: Headers) -> None:
        """Refuses a page on another site, whether it posts here or has pointed its own name here."""
        host = headers.get(b"host", b"").lower()
        if host not in self._hosts and host.rpartition(b":")[0] not in self._hosts:
            raise Forbidden("The server does not answer to this host name. Set --public-url or --allow-host.")
        if scope["method"] in ("GET", "HEAD"):
            return
        origin = headers.get(b"origin")
        is_foreign = origin is not None and origin.lower().partition(b"://")[2] not in (host, self._public)
        if is_foreign or headers.get(b"sec-fetch-site", b"none") not in (b"same-origin", b"none"):
            raise Forbidden("The request came from another site.")

    def confined(self, send: Send) -> Send:
        """Adds the headers of a page, unless the response has set its own."""

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = {name for name, _ in message["headers"]}
                message["headers"] = [*message["headers"], *(h for h in self._headers if h[0] not in own)]
            await send(message)

        return sending


def client_address(scope: Scope) -> str:
    return str(scope["client"][0]) if scope.get("client") else ""


async def read_body(receive: Receive, length: str | bytes | None, limit: int) -> bytes:
    """The whole body. `length` is its Content-Length, which a chunked one lacks."""
    chunks, size, more = [], 0, True
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            while more and max(size, int(length or 0)) <= limit:
                message = await receive()
                if message["type"] != "http.request":
                    raise InputError("The request ended before its body did.")
                chunks.append(message.get("body", b""))
                size, more = size + len(chunks[-1]), message.get("more_body", False)
    except TimeoutError:
        raise InputError(f"The body took more than {BODY_TIMEOUT} seconds to arrive.") from None
    if more or size > limit:
        raise TooLarge(f"The body is larger than {limit:,} bytes.")
    return b"".join(chunks)
