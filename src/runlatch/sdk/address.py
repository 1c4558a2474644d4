"""Which addresses a token may travel to."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def origin_fault(url: str) -> str | None:
    """Why a secret must not be sent to this address. The text never repeats the address."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (it raises for a bad one)
    except ValueError:
        return "is not a valid address"
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return "must start with https:// and name a host"
    if not url.isascii() or not url.isprintable() or " " in url:
        return "must be ASCII, without spaces"
    if "@" in parts.netloc or parts.query or parts.fragment:
        return "takes no user, password, query or fragment"
    if parts.scheme == "http" and not is_loopback(parts.hostname):
        return "must start with https://, because plain http would show its secrets to the network"
    return None


def is_server(store: str) -> bool:
    return store.startswith(("http://", "https://"))
