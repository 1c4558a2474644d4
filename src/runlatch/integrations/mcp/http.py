"""The client's side on Streamable HTTP."""

import asyncio
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import uvicorn
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from runlatch.core.errors import InputError, RunlatchError
from runlatch.core.values import dig, encode
from runlatch.integrations.mcp import headers, wire
from runlatch.integrations.mcp.access import METADATA, Access, Rejection
from runlatch.integrations.mcp.events import KEEP_ALIVE, event
from runlatch.integrations.mcp.identity import Sender, Settings
from runlatch.integrations.mcp.relay import Relay
from runlatch.integrations.mcp.sessions import Session, Stream, off_loop
from runlatch.integrations.mcp.upstream import Connect, note
from runlatch.integrations.mcp.wire import Message
from runlatch.sdk.guard import Guard

MAX_SESSIONS = 64
SESSION_IDLE = 1800  # seconds

_HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATUS = {
    wire.HEADER_MISMATCH: 400,
    wire.MISSING_CAPABILITY: 400,
    wire.UNSUPPORTED_VERSION: 400,
    wire.METHOD_NOT_FOUND: 404,
}


def _json(message: Message, status: int, extra: dict[str, str] | None = None) -> Response:
    return Response(encode(message), status, extra, "application/json")


class _Reply(Response):
    """A stream's messages: as JSON where a stateless request gets only its reply, or else as events."""

    def __init__(self, stream: Stream, session: Session, release: Callable[[], None]) -> None:
        self._messages, self._session, self._release = stream.messages(), session, release

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tasks = [
            asyncio.create_task(self._write(scope, receive, send)),
            asyncio.create_task(_disconnect(receive)),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            self._release()

    async def _write(self, scope: Scope, receive: Receive, send: Send) -> None:
        extra, start = {"cache-control": "no-cache", "x-accel-buffering": "no"}, []
        if not self._session.shared:
            extra[headers.SESSION] = self._session.id
        elif (first := await anext(self._messages, None)) is not None:
            if "method" not in first:
                code = dig(first, ("error", "code"))
                status = _STATUS.get(code, 200) if type(code) is int else 200
                return await _json(first, status)(scope, receive, send)
            start.append(first)
        await StreamingResponse(self._events(start), 200, extra, "text/event-stream").stream_response(send)

    async def _events(self, start: list[Message]) -> AsyncIterator[bytes]:
        for first in start:
            yield event(first)
        async for message in self._messages:
            yield KEEP_ALIVE if message is None else event(message)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class _Endpoint:
    def __init__(self, guard: Guard, settings: Settings, connect: Connect, access: Access) -> None:
        self._make_relay, self._access = partial(Relay, guard, settings, connect), access
        self._sessions: dict[str, Session] = {}
        self._starting, self._pulse = asyncio.Lock(), settings.pulse

    async def handle(self, request: Request) -> Response:
        try:
            sender = await self._access.sender(request)
            if request.method == "POST":
                return await self._post(request, sender)
            if headers.SESSION not in request.headers or request.method == "HEAD":
                raise Rejection(405, "Without a session, this endpoint takes only POST.", {"allow": "POST"})
            session = self._session_of(request, sender)
            if request.method == "DELETE":
                await self._close(session, 1)
                return Response()
            stream = session.listen()
            return _Reply(stream, session, partial(session.unlisten, stream))
        except Rejection as rejection:
            reply = wire.error_reply(None, wire.INVALID_REQUEST, str(rejection))
            return _json(reply, rejection.status, rejection.headers)
        except wire.Malformed as fault:
            return _json(fault.reply(), 400)
        except ClientDisconnect:
            return Response(status_code=400)

    async def _post(self, request: Request, sender: Sender) -> Response:
        message = wire.from_client(await _body(request))
        if (header := headers.mismatch(message, request.headers.getlist)) is not None:
            text = f"The {header} header does not match the body."
            raise wire.Malformed(wire.HEADER_MISMATCH, text, message.get("id"))
        has_handshake = request.headers.get(headers.VERSION, "2025-03-26") in _HANDSHAKE_REVISIONS
        if wire.is_stateless(message):
            session = await self._start(sender, shared=True)
        elif message.get("method") == "initialize" and "id" in message:
            session = await self._start(sender, shared=False)
        elif has_handshake:
            session = self._session_of(request, sender)
            if self._access.run_per_session:
                sender = replace(sender, session=session.id)
        elif wire.is_request(message) or headers.SESSION in request.headers:
            text = f"With this {headers.VERSION}, params._meta must hold {wire.VERSION_KEY}."
            raise wire.Malformed(wire.INVALID_PARAMS, text, message.get("id"))
        else:  # a stateless notification, which belongs to no request
            return Response(status_code=202)
        if not wire.is_request(message):
            await session.tell(message, sender)
            return Response(status_code=202)
        key, stream = session.open(message, sender)
        return _Reply(stream, session, partial(session.release, key, stream))

    def _session_of(self, request: Request, sender: Sender) -> Session:
        if (name := request.headers.get(headers.SESSION)) is None:
            raise Rejection(400, f"The {headers.SESSION} header is missing. Start with initialize.")
        session = self._sessions.get(name)
        if session is None or session.has_ended or session.owner != (sender.agent, sender.principal):
            raise Rejection(404, "There is no such session. Start again with initialize.")
        session.used_at = time.monotonic()
        return session

    async def _start(self, sender: Sender, shared: bool) -> Session:
        """A new session, or the sender's shared one. At the limit, the longest unused makes room."""
        async with self._starting:
            sessions, owner = list(self._sessions.values()), (sender.agent, sender.principal)
            for each in sessions if shared else ():
                if each.shared and each.owner == owner and not each.has_ended:
                    return each
            if len(sessions) >= MAX_SESSIONS:
                spare = [each for each in sessions if each.is_idle or each.has_ended]
                if not spare:
                    raise Rejection(
                        503, f"The proxy has {MAX_SESSIONS} sessions in use.", {"retry-after": "5"}
                    )
                await self._close(min(spare, key=lambda each: (not each.has_ended, each.used_at)), 0)
            session = Session(sender, shared)
            try:
                await session.start(lambda client: self._make_relay(client, sender, shared))
            except RunlatchError as error:
                note(str(error))
                raise Rejection(502, "The server cannot start. The proxy's log says why.") from None
            self._sessions[session.id] = session
            return session

    async def _close(self, session: Session, grace: float) -> None:
        if self._sessions.pop(session.id, None) is not None:
            await off_loop(session.relay.close, grace)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self._pulse)
            for each in list(self._sessions.values()):
                if each.has_ended or (each.is_idle and time.monotonic() - each.used_at > SESSION_IDLE):
                    await self._close(each, 1)
                else:
                    await off_loop(each.relay.keep_open)

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        yield
        sweeping.cancel()
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(self._close(each, 1) for each in list(self._sessions.values())))

    async def metadata(self, _: Request) -> Response:
        document = self._access.metadata()
        return Response(status_code=404) if document is None else JSONResponse(document)


async def _body(request: Request) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Rejection(415, "The body must be application/json.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > wire.MAX_MESSAGE_BYTES:
            raise Rejection(413, f"The message is larger than {wire.MAX_MESSAGE_BYTES >> 20} MiB.")
    return bytes(body)


class _Server(uvicorn.Server):
    endpoint: _Endpoint

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self.endpoint.close()  # which ends the streams that uvicorn would wait for
        await super().shutdown(sockets)


def serve_http(guard: Guard, settings: Settings, connect: Connect, access: Access) -> None:
    """Serves /mcp until a signal stops it."""
    endpoint = _Endpoint(guard, settings, connect, access)
    cors = Middleware(
        CORSMiddleware,
        allow_origins=list(access.origins),
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=[headers.SESSION, "www-authenticate"],
    )
    routes = [
        Route("/mcp", endpoint.handle, methods=["GET", "POST", "DELETE"]),
        Route(METADATA, endpoint.metadata),
        Route(METADATA + "/{path:path}", endpoint.metadata),
    ]
    app = Starlette(routes=routes, middleware=[cors] if access.origins else [], lifespan=endpoint.lifespan)
    is_v6 = ":" in access.host
    try:
        listener = socket.create_server(
            (access.host, access.port), family=socket.AF_INET6 if is_v6 else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"Cannot listen on {access.host}:{access.port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    note(
        f"Listening on http://{f'[{access.host}]' if is_v6 else access.host}:{listener.getsockname()[1]}/mcp"
    )
    server = _Server(uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=2))
    server.endpoint = endpoint
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has stopped
    with suppress(KeyboardInterrupt):
        server.run([listener])
