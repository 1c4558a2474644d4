"""HTTP clients' connections to the server, each with a relay of its own, and where its messages go."""

import asyncio
import itertools
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from runlatch.core.values import dig
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.gate import Exchange
from runlatch.integrations.mcp.identity import Sender
from runlatch.integrations.mcp.relay import Client, Relay
from runlatch.integrations.mcp.upstream import note
from runlatch.integrations.mcp.wire import Message

T = TypeVar("T")

MAX_QUEUED = 10_000
_BACKLOG = 100
_QUIET = 15  # seconds between signs of life on a stream
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

_threads = ThreadPoolExecutor(64, "runlatch-mcp")


def off_loop(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """It runs to its end, even if the request that began it is cancelled."""
    return asyncio.shield(asyncio.get_running_loop().run_in_executor(_threads, function, *arguments))


class Stream:
    """The messages for one HTTP response. `id` and `token` are as the client wrote them."""

    id: Any
    token: Any

    def __init__(self, request: Message | None = None) -> None:
        self.id, self.token = (
            (request["id"], wire.meta(request, "progressToken")) if request else (None, None)
        )
        self.is_subscription = request is not None and request["method"] == "subscriptions/listen"
        self.exchange: Exchange | None = None
        self.queue: asyncio.Queue[Message | None] = asyncio.Queue()

    async def messages(self) -> AsyncIterator[Message | None]:
        """Up to the reply. None marks a quiet spell."""
        while True:
            try:
                async with asyncio.timeout(_QUIET):
                    message = await self.queue.get()
            except TimeoutError:
                yield None
                continue
            if message is None:
                return
            yield message
            if "method" not in message:
                return


class Session:
    """A session of the older revisions or, if `shared`, all of one caller's stateless requests.

    Unrelated clients choose the same ids, so a shared session gives the server ids of its own.
    """

    relay: Relay

    def __init__(self, owner: Sender, shared: bool) -> None:
        self.id, self.shared, self.owner = secrets.token_urlsafe(24), shared, (owner.agent, owner.principal)
        self.used_at, self.has_ended = time.monotonic(), False
        self.streams: dict[str, Stream] = {}
        self._unasked: Stream | None = None
        self._backlog: deque[Message] = deque(maxlen=_BACKLOG)
        self._numbers = itertools.count(1)
        self._loop = asyncio.get_running_loop()

    async def start(self, make_relay: Callable[[Client], Relay]) -> None:
        self.relay = await off_loop(make_relay, self)

    @property
    def is_idle(self) -> bool:
        return not self.streams and self._unasked is None

    def open(self, request: Message, sender: Sender) -> tuple[str, Stream]:
        stream = Stream(request)
        if self.shared:
            request["id"] = next(self._numbers)
            if stream.token is not None:
                request["params"]["_meta"]["progressToken"] = request["id"]
        key = str(request["id"])
        if key in self.streams:
            stream.queue.put_nowait(wire.error_reply(stream.id, wire.INVALID_REQUEST, wire.ID_IN_USE))
            return key, stream
        self.streams[key] = stream
        stream.exchange = self.relay.enter(request, sender)
        if stream.exchange is not None:
            off_loop(self._pass, stream.exchange)
        return key, stream

    def _pass(self, exchange: Exchange) -> None:
        if self.relay.admit(exchange):
            self.relay.forward(exchange)

    async def tell(self, message: Message, sender: Sender) -> None:
        """A notification, or a reply to the server."""
        if message.get("method") == "notifications/cancelled":
            if self.shared:  # its id could be anyone's: there, a client cancels by closing the stream
                return
            if (stream := self.streams.get(str(dig(message, ("params", "requestId"))))) is not None:
                self._loop.call_later(0.1, stream.queue.put_nowait, None)
        if (exchange := await off_loop(self.relay.receive, message, sender)) is not None:
            await off_loop(self.relay.forward, exchange)

    def release(self, key: str, stream: Stream) -> None:
        """A response has ended. No stream can be resumed, so a caller that has had no reply has left."""
        self.used_at = time.monotonic()
        if self.streams.get(key) is stream:
            del self.streams[key]
            off_loop(self._leave, key, stream)

    def _leave(self, key: str, stream: Stream) -> None:
        if self.relay.leave(stream.exchange) and self.shared:
            cancel = {
                "jsonrpc": "2.0",
                "method": "notifications/cancelled",
                "params": {"requestId": int(key)},
            }
            self.relay.forward(Exchange(cancel, Sender(), 0, None))

    def listen(self) -> Stream:
        """The stream for what the server says unasked. A newer one replaces it."""
        if self._unasked is not None:
            self._unasked.queue.put_nowait(None)
        self._unasked = stream = Stream()
        while self._backlog:
            stream.queue.put_nowait(self._backlog.popleft())
        return stream

    def unlisten(self, stream: Stream) -> None:
        self.used_at = time.monotonic()
        if self._unasked is stream:
            self._unasked = None

    # The relay's client, called on any thread

    def deliver(self, message: Message, key: str | None) -> bool:
        if "method" not in message and key not in self.streams:
            return False
        self._loop.call_soon_threadsafe(self._route, message, key)
        return True

    def end(self, reason: str) -> None:
        self.has_ended = True
        self._loop.call_soon_threadsafe(self._end)

    def _end(self) -> None:
        if self._unasked is not None:
            self._unasked.queue.put_nowait(None)

    def _route(self, message: Message, key: str | None) -> None:
        stream = self.streams.get(key or "") or self._stream_for(message)
        if stream is None:
            if "method" in message and not self.shared:
                self._backlog.append(message)
        elif "method" in message and stream.queue.qsize() >= MAX_QUEUED:
            note("A client does not read its stream, and a message to it was dropped.")
        else:
            stream.queue.put_nowait(_as_asked(message, stream) if self.shared else message)
            if "method" not in message:  # its id is free as soon as the client can know that
                del self.streams[key or ""]

    def _stream_for(self, message: Message) -> Stream | None:
        """On stdio, nothing but a token or a subscription's id ties a message to a request."""
        method, token = message.get("method"), dig(message, ("params", "progressToken"))
        if method is None:
            return None
        if self.shared and (key := token or wire.meta(message, _SUBSCRIPTION)) is not None:
            return self.streams.get(str(key))
        calls = [stream for stream in self.streams.values() if not stream.is_subscription]
        if self.shared:
            return calls[0] if len(calls) == 1 else None
        if token is not None:
            return next((stream for stream in calls if stream.token == token), self._unasked)
        is_about_a_call = "id" in message or method in ("notifications/message", "notifications/cancelled")
        return calls[-1] if calls and (is_about_a_call or self._unasked is None) else self._unasked


def _as_asked(message: Message, stream: Stream) -> Message:
    """Gives a message its client's own ids back."""
    message = dict(message) if "method" in message else {**message, "id": stream.id}
    body = message.get("params") or message.get("result")
    if type(body) is dict:
        if message.get("method") == "notifications/progress":
            body["progressToken"] = stream.token
        if dig(body, ("_meta", _SUBSCRIPTION)) is not None:
            body["_meta"][_SUBSCRIPTION] = stream.id
    return message
