"""The headers that mirror a request's body since revision 2026-07-28, so that gateways can route it."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from typing import Any

from runlatch.core.values import MAX_DEPTH, dig, encode, plain
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.wire import Message

VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"
PARAMETER = "mcp-param-"
HEADER_VARIABLE = "RUNLATCH_HEADER_"
TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_OPEN, _CLOSE = "=?base64?", "?="


def _is_wrapped(text: str) -> bool:
    return text.startswith(_OPEN) and text.endswith(_CLOSE)


def _wrapped(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text):
        return text
    return f"{_OPEN}{b64encode(text.encode()).decode()}{_CLOSE}"


def _unwrapped(text: str) -> str | None:
    try:
        return (
            b64decode(text[len(_OPEN) : -len(_CLOSE)], validate=True).decode() if _is_wrapped(text) else text
        )
    except ValueError:
        return None


def _mirrored(message: Message) -> dict[str, str]:
    method = message.get("method")
    name = dig(message, ("params", _NAMED_BY.get(method or "", "")))
    values = {VERSION: wire.meta(message, wire.VERSION_KEY), "mcp-method": method, "mcp-name": name}
    return {header: value for header, value in values.items() if type(value) is str}


def routing(message: Message) -> dict[str, str]:
    return {header: _wrapped(value) for header, value in _mirrored(message).items()}


def mismatch(message: Message, given: Callable[[str], list[str]]) -> str | None:
    """The first header that disagrees with the body. The older revisions may leave them out."""
    is_required = wire.is_request(message) and wire.is_stateless(message)
    for header, value in _mirrored(message).items():
        found = [_unwrapped(text) for text in given(header)]
        if found != [value] and (found or is_required):
            return header
    return None


def parameters(schema: Any, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    """The headers for the arguments that a tool's schema marks with `x-mcp-header`."""
    name, properties = dig(schema, ("x-mcp-header",)), dig(schema, ("properties",))
    if type(name) is str and value is not None and type(value) not in (dict, list):
        yield (
            PARAMETER + name.lower(),
            _wrapped(value if type(value) is str else encode(plain(value)).decode()),
        )
    if type(properties) is dict and type(value) is dict and depth < MAX_DEPTH:
        for key in properties.keys() & value.keys():
            yield from parameters(properties[key], value[key], depth + 1)
