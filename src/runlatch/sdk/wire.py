"""The protocol's messages as they cross HTTP. The client and the server both read this."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw

from runlatch.core.errors import InputError
from runlatch.core.observe import MAX_ARGUMENT_BYTES, MAX_CONTENT_BYTES
from runlatch.core.records import Value
from runlatch.core.rulebook import Decision
from runlatch.core.values import Unreadable, content_bytes, encode, plain
from runlatch.engine import protocol
from runlatch.engine.protocol import Act, Query

MAX_CAUSE = 200

# A payload that cannot be sent is named here with the cause, and the gate refuses it as it would locally.
Unsent = dict[Literal["prompt", "arguments", "result", "content"], Annotated[str, Meta(max_length=MAX_CAUSE)]]


class Open(protocol.Open, kw_only=True, forbid_unknown_fields=True):
    unsent: Unsent = {}


class Admit(protocol.Admit, kw_only=True, forbid_unknown_fields=True):
    unsent: Unsent = {}


class Settle(protocol.Settle, kw_only=True, forbid_unknown_fields=True):
    unsent: Unsent = {}


class Check(protocol.Check, kw_only=True, forbid_unknown_fields=True):
    unsent: Unsent = {}


class Read(protocol.Read, kw_only=True, forbid_unknown_fields=True):
    """A run's status and facts, or the status of one of its requests."""


class Verdict(protocol.Verdict, kw_only=True):
    decision: Decision  # never left out, or any server's `{}` would read as `allow`


class Failure(Value, kw_only=True):
    error: str
    message: str


class Verb(NamedTuple):
    message: type[Any]
    reply: type[Any]
    payloads: tuple[str, ...]


VERBS = {
    "open": Verb(Open, Verdict, ("prompt",)),
    "admit": Verb(Admit, Verdict, ("arguments",)),
    "settle": Verb(Settle, Verdict, ("arguments", "result")),
    "check": Verb(Check, Verdict, ("content",)),
    "read": Verb(Read, protocol.Reading, ()),
}


def path_of(message: type[Query[Any]] | type[Act[Any]]) -> str:
    return f"/v1/{'acts' if issubclass(message, Act) else 'queries'}/{message.__struct_config__.tag}"


def _reduced(field: str, value: Any) -> Raw:
    """What the engine would make of a payload, as JSON."""
    try:
        data = encode(plain(value)) if field == "arguments" else content_bytes(value)
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    except ValueError:
        raise Unreadable("it holds text that is not Unicode, or a number too long") from None
    limit = MAX_ARGUMENT_BYTES if field == "arguments" else MAX_CONTENT_BYTES
    if len(data) > limit:
        raise Unreadable(f"it is larger than {limit >> 20} MiB")
    if field == "arguments" and not data.startswith(b"{"):
        raise Unreadable("the arguments must be given by name")
    return Raw(data)


def pack(verb: Verb, message: Any, attempt: str) -> bytes:
    """An agent's message as a request's body."""
    fields = msgspec.structs.asdict(message)
    if verb.payloads:
        fields["attempt"], fields["unsent"] = message.attempt or attempt, {}
    for field in verb.payloads:
        if fields[field] is not None:
            try:
                fields[field] = _reduced(field, fields[field])
            except Unreadable as error:
                fields[field], fields["unsent"][field] = {}, str(error)[:MAX_CAUSE]
    return to_json(verb.message(**fields))


def restore_unsent(verb: Verb, message: Any) -> None:
    """Puts in each unsent payload's place a value that fails, when it is read, for the same cause."""
    for field, cause in message.unsent.items():
        if field not in verb.payloads:
            raise InputError(f"This message has no {field} that could be unsent.")
        setattr(message, field, Unreadable(cause))


def to_json(message: Any) -> bytes:
    try:
        return encode(message)
    except (TypeError, ValueError):
        raise InputError(f"{type(message).__name__}: a name or a comment is not Unicode text.") from None
