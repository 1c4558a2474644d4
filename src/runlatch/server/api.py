"""The protocol over HTTP. It is plain ASGI, because every guarded call of a fleet comes through it."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, get_args

import msgspec
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from runlatch.core.errors import InputError, NotFound, suggestion
from runlatch.core.observe import MAX_ARGUMENT_BYTES, MAX_CONTENT_BYTES
from runlatch.core.values import canonical, decoder, encode, keyed
from runlatch.engine.operator.catalog import ACTS, QUERIES, reply_type
from runlatch.engine.protocol import UNNAMED, Export, Role, Verdict
from runlatch.sdk import wire
from runlatch.server import logs
from runlatch.server.access import Caller
from runlatch.server.credentials import Identity
from runlatch.server.edge import Headers, client_address, read_body
from runlatch.server.errors import CODES, Forbidden, Unauthenticated, WrongMethod, explained
from runlatch.server.site import Site
from runlatch.server.telemetry import Exchange

MAX_OPERATOR_BYTES = 1 << 20
MAX_AGENT_BYTES = MAX_ARGUMENT_BYTES + MAX_CONTENT_BYTES + MAX_OPERATOR_BYTES

_JSON = (b"content-type", b"application/json")
_MORE_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    405: [(b"allow", b"POST")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}


class WhoAmI(msgspec.Struct, forbid_unknown_fields=True):
    """Whom the token stands for."""


class Endpoint(NamedTuple):
    message: type[Any]
    reply: Any
    roles: tuple[Role, ...]
    answer: Callable[[Caller, Any, Exchange], Any]
    decode: Callable[[bytes], Any]

    def respond(self, caller: Caller, body: bytes, exchange: Exchange) -> bytes | Iterator[bytes]:
        """Runs in a lane: a large body takes time even to decode."""
        try:
            message = self.decode(body or b"{}")
        except msgspec.DecodeError as error:
            raise InputError(f"{self.message.__name__}: {str(error)[:300]}") from None
        except (ValueError, ArithmeticError, RecursionError):
            raise InputError(
                "The body is not UTF-8, nests too deeply or has a number out of range."
            ) from None
        if getattr(message, "attempt", ""):
            # An id that is used again, for another message or by someone else, must not get the old reply.
            whole = canonical((exchange.route, caller.identity.name, message))
            message.attempt = keyed(caller.hosted.engine.tenant.keys.digest, whole)
        reply = self.answer(caller, message, exchange)
        return reply if self.message is Export else encode(reply)


def _as_agent(name: str, verb: wire.Verb, caller: Caller, message: Any, exchange: Exchange) -> Any:
    own = caller.identity.name
    if message.run.agent not in (own, UNNAMED):
        raise Forbidden(f"This token is agent {own}'s, and cannot act as {message.run.agent}.")
    message.run.agent = own
    exchange.run, exchange.tool = message.run.id, getattr(message, "tool", None)
    if verb.payloads and message.unsent:
        wire.restore_unsent(verb, message)
    reply = getattr(caller.hosted.engine, name)(message)
    if not isinstance(reply, Verdict):
        return reply
    exchange.verdict = reply
    return wire.Verdict(**msgspec.structs.asdict(reply))


def _as_operator(caller: Caller, message: Any, _: Exchange) -> Any:
    return caller.perform(message)


def _export(caller: Caller, message: Export, _: Exchange) -> Iterator[bytes]:
    chunks = caller.hosted.engine.export(message)
    logs.event("export", run=message.run, **caller.fields())
    return chunks


def _endpoint(message: type[Any], reply: Any, roles: tuple[Role, ...], answer: Any) -> Endpoint:
    return Endpoint(message, reply, roles, answer, decoder(message).decode)


def _endpoints() -> dict[str, Endpoint]:
    found = {
        f"/v1/{name}": _endpoint(verb.message, verb.reply, ("agent",), partial(_as_agent, name, verb))
        for name, verb in wire.VERBS.items()
    }
    message: Any
    for message in (*QUERIES, *ACTS):
        found[wire.path_of(message)] = _endpoint(message, reply_type(message), message.roles, _as_operator)
    found["/v1/export"] = _endpoint(Export, bytes, Export.roles, _export)
    found["/v1/me"] = _endpoint(WhoAmI, Identity, get_args(Role), lambda caller, *_: caller.identity)
    return found


ENDPOINTS = _endpoints()


async def bearer(site: Site, scope: Scope, headers: Headers) -> Caller:
    """The API takes no cookie, so no page can be made to call it in a person's name."""
    scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("Send a token, as `Authorization: Bearer TOKEN`.")
    return await site.access.identify("token", token.strip(), client_address(scope))


def failure(error: Exception) -> tuple[int, bytes]:
    status, message = explained(error)
    return status, encode(wire.Failure(error=CODES[status], message=message))


async def send_json(send: Send, status: int, body: bytes) -> None:
    headers = [_JSON, (b"content-length", b"%d" % len(body)), *_MORE_HEADERS.get(status, ())]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def serve_api(site: Site, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
    endpoint = ENDPOINTS.get(scope["path"])
    exchange = Exchange(scope["path"] if endpoint else "unknown", time.perf_counter())
    try:
        site.edge.check(scope, headers)
        caller = await bearer(site, scope, headers)
        exchange.identity = caller.identity
        if endpoint is None:
            raise NotFound(
                f"There is no such route.{suggestion(scope['path'][:99], ENDPOINTS, listing=False)}"
            )
        if scope["method"] != "POST":
            raise WrongMethod("Every message is a POST.")
        caller.require(endpoint.roles)
        is_agent, lanes = caller.identity.role == "agent", caller.hosted.lanes
        limit = MAX_AGENT_BYTES if is_agent else MAX_OPERATOR_BYTES
        body = await read_body(receive, headers.get(b"content-length"), limit)
        lane = lanes.agents if is_agent else lanes.operators
        status, reply = 200, await lane.run(endpoint.respond, caller, body, exchange)
    except Exception as error:
        status, reply = failure(error)
    if isinstance(reply, bytes):
        await send_json(send, status, reply)
    else:  # a failure from here on breaks the connection, so that half a bundle never looks whole
        await StreamingResponse(lane.stream(reply), media_type="application/zip")(scope, receive, send)
    site.telemetry.record(exchange, status, headers)
