"""JSON-RPC messages. Each is decoded once and encoded again, so what is forwarded is what was judged."""

import json
import re
from itertools import chain
from typing import Any

import msgspec

from runlatch.core.values import decoder

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 32 << 20
MAX_NESTING = 200

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042

ID_IN_USE = "This id is in use by an earlier request."

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"

# The requests beside `tools/call` whose result reaches the model, and where that has its text.
READS = {"resources/read": "contents", "prompts/get": "messages"}

_ENVELOPE = frozenset(("jsonrpc", "id", "method", "params", "result", "error"))
_KINDS = frozenset(("method", "result", "error"))
_CALL = frozenset(("name", "arguments", "task", "_meta"))
_READ = frozenset(("uri", "name", "arguments", "_meta"))
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[^"\\]{0,200}")\s*'
_FIRST_ID = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?' + _ID + rb",")
_LAST_ID = re.compile(_ID + rb'(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z')
EDGE = 300  # the bytes at each end of a message in which its id is sought

_decode = decoder(object).decode


class Malformed(Exception):
    """A message that cannot be relayed. The text never quotes it."""

    def __init__(self, code: int, text: str, request_id: Any = None) -> None:
        super().__init__(text)
        self.code, self.request_id = code, request_id if is_id(request_id) else None

    def reply(self) -> Message:
        return error_reply(self.request_id, self.code, str(self))


def is_id(value: Any) -> bool:
    return type(value) is int or type(value) is str


def is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def meta_of(message: Message) -> Message:
    params = message.get("params")
    return found if type(params) is dict and type(found := params.get("_meta")) is dict else {}


def meta(message: Message, key: str) -> Any:
    return meta_of(message).get(key)


def is_stateless(message: Message) -> bool:
    """Whether it is of revision 2026-07-28 or later, where each request names its own revision."""
    return meta(message, VERSION_KEY) is not None


def reply(request_id: Any, result: Any) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def error_reply(request_id: Any, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def _id_at_edge(data: bytes) -> Any:
    """The id of a message that cannot be read, so that whoever waits for it gets an error."""
    found = _FIRST_ID.match(data[:EDGE]) or _LAST_ID.search(data[-EDGE:])
    try:
        return found and _decode(found[1])
    except ValueError:
        return None


def _check_nesting(message: Any) -> None:
    level: list[Any] = [message] if type(message) is dict else []
    for _ in range(MAX_NESTING):
        items = chain.from_iterable(each.values() if type(each) is dict else each for each in level)
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return
    raise RecursionError


def _object(data: bytes) -> Message:
    if len(data) > MAX_MESSAGE_BYTES:
        text = f"The message is larger than {MAX_MESSAGE_BYTES >> 20} MiB."
        raise Malformed(INVALID_REQUEST, text, _id_at_edge(data))
    try:
        message = _decode(data.removeprefix(b"\xef\xbb\xbf"))
        if len(data) > 2 * MAX_NESTING and data.count(b"[") + data.count(b"{") > MAX_NESTING:
            _check_nesting(message)
    except RecursionError:
        text = f"The message is nested more than {MAX_NESTING} deep."
        raise Malformed(INVALID_REQUEST, text, _id_at_edge(data)) from None
    except (ValueError, ArithmeticError) as error:
        cause = str(error) if isinstance(error, msgspec.DecodeError) else "it is not UTF-8 JSON"
        raise Malformed(PARSE_ERROR, f"The message cannot be read: {cause}.", _id_at_edge(data)) from None
    if type(message) is not dict:
        raise Malformed(INVALID_REQUEST, "A message is one JSON object: MCP has no batches.")
    return message


def _misspelt(value: Message, keys: frozenset[str]) -> bool:
    """Some parsers, such as Go's, would read `Method` as `method`, which the gate has not judged."""
    return not keys.issuperset(value) and any(key.casefold() in keys for key in value.keys() - keys)


def from_client(data: bytes) -> Message:
    """Raises `Malformed` unless every server would read the message as the gate does."""
    message = _object(data)
    method, params = message.get("method"), message.get("params")
    fault = None
    if _misspelt(message, _ENVELOPE):
        fault = "The keys of a message are in lower case."
    elif "method" not in message:
        fault = None if "result" in message or "error" in message else "The message has no method."
    elif type(method) is not str:
        fault = "A method is text."
    elif "id" in message and not is_id(message["id"]):
        fault = "A request's id is text or a whole number."
    elif method == "tools/call":
        if "id" not in message:
            fault = "tools/call needs an id: a call with no reply cannot be settled."
        elif (
            type(params) is not dict
            or type(params.get("name")) is not str
            or not isinstance(params.get("arguments"), dict | None)
            or _misspelt(params, _CALL)
        ):
            text = "tools/call takes a `name` as text, and `arguments` as an object."
            raise Malformed(INVALID_PARAMS, text, message["id"])
    elif method in READS and type(params) is dict and _misspelt(params, _READ):
        fault = f"The parameters of {method} are in lower case."
    if fault is not None:
        raise Malformed(INVALID_REQUEST, fault, message.get("id"))
    return message


def from_server(data: bytes) -> Message:
    """Raises `Malformed`. Servers do send NaN and text cut inside a character, and clients accept them."""
    try:
        message = _object(data)
    except Malformed as fault:
        if fault.code != PARSE_ERROR:
            raise
        try:
            loose = json.loads(data.decode(errors="replace"), parse_constant=lambda _: None)
            message = _object(json.dumps(loose, ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            raise fault from None
    if len(_KINDS.intersection(message)) != 1:
        # A client could take it for a result that the gate has not seen.
        message = {key: value for key, value in message.items() if value is not None}
        if len(_KINDS.intersection(message)) != 1:
            text = "The message needs exactly one of method, result and error."
            raise Malformed(INVALID_REQUEST, text, message.get("id"))
    return message
