"""A server on Streamable HTTP. It gets the operator's headers, and never the client's token."""

import asyncio
import re
import threading
from collections.abc import Coroutine, Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx
from msgspec import Struct

from runlatch.core.errors import InputError
from runlatch.core.values import dig, encode
from runlatch.integrations.mcp import headers as names
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.events import Events
from runlatch.integrations.mcp.upstream import Listener, hear, note
from runlatch.integrations.mcp.wire import Message
from runlatch.sdk.address import is_loopback

_RESUMPTIONS = 3  # in a row, with nothing new
_PROMPTLY = 30  # seconds for what the proxy waits on: the handshake, and notifications
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.LocalProtocolError)


def checked_host(url: str, has_secrets: bool = False) -> str:
    try:
        parts = httpx.URL(url)
        urlsplit(url).port  # noqa: B018 - raises where it is out of range
    except (httpx.InvalidURL, ValueError):
        raise InputError("--upstream is not a URL.") from None
    if parts.scheme not in ("http", "https") or not parts.host:
        raise InputError("--upstream must start with https:// or http://.")
    if parts.scheme == "http" and (has_secrets or parts.userinfo) and not is_loopback(parts.host):
        raise InputError(
            "--upstream must start with https://: plain http would show its credentials to the network."
        )
    return parts.host


def read_headers(lines: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Values can come from the environment, because any user can read a process's arguments."""

    def variable(name: str) -> str:
        if not environment.get(name):
            raise InputError(f"--header needs the environment variable {name}, which is not set.")
        return environment[name]

    headers = {}
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not re.fullmatch(names.TOKEN, name):
            raise InputError("--header is written 'NAME: VALUE'.")
        value = (
            re.sub(r"\$\{(\w+)\}", lambda m: variable(m[1]), value)
            if colon
            else variable(names.HEADER_VARIABLE + name)
        )
        if not (value.isascii() and value.strip().isprintable()):
            raise InputError(f"The value of --header {name} must be one line of ASCII.")
        headers[name] = value.strip()
    return headers


class _Post(Struct):
    message: Message
    key: str | None  # of a request
    sending: Future[None] | None = None


class Remote:
    """Its requests run on an event loop of its own, where a cancelled one can close its stream."""

    def __init__(self, url: str, headers: Mapping[str, str], listener: Listener) -> None:
        self._url, self._listener = url, listener
        self._http = httpx.AsyncClient(
            headers={"accept": "application/json, text/event-stream", **headers},
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=None),
            trust_env=not is_loopback(checked_host(url)),
        )
        self._session: dict[str, str] = {}
        self._schemas: dict[str, Any] = {}
        self._open: dict[str, _Post] = {}
        self._is_closed, self._lock = False, threading.Lock()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def send(self, message: Message, headers: Mapping[str, str]) -> None:
        if message.get("method") == "notifications/cancelled":
            cancelled = self._open.get(str(dig(message, ("params", "requestId"))))
            if cancelled is not None and wire.is_stateless(cancelled.message):
                if cancelled.sending is not None:
                    cancelled.sending.cancel()  # there, a closed stream is the cancellation
                return
        post = _Post(message, str(message["id"]) if wire.is_request(message) else None)
        if post.key is not None:
            self._open[post.key] = post
        with self._lock:
            post.sending = None if self._is_closed else self._start(self._post(post, headers))
        if post.sending is None:
            self._fail(post, "The proxy has stopped.", arrived=False)
        elif post.key is None or message["method"] == "initialize":  # what follows must not overtake it
            wait([post.sending], _PROMPTLY)

    def _awaits(self, post: _Post) -> bool:
        """By identity: once a request has its reply, the client may use its id again."""
        return post.key is not None and self._open.get(post.key) is post

    def _fail(self, post: _Post, reason: str, arrived: bool) -> None:
        if post.key is not None and self._awaits(post):
            note(reason)
            self.on_failure(post.key, reason, arrived=arrived)

    def _headers(self, message: Message, mirrored: Mapping[str, str]) -> dict[str, str]:
        if not wire.is_stateless(message):
            return self._session
        if message.get("method") == "tools/call" and message["params"]["name"] in self._schemas:
            params = message["params"]
            mirrored = dict(names.parameters(self._schemas[params["name"]], params.get("arguments")))
        return {**mirrored, **names.routing(message)}

    async def _post(self, post: _Post, mirrored: Mapping[str, str]) -> None:
        message, events, arrived, has_ended = post.message, Events(), True, False
        try:
            headers = {"content-type": "application/json", **self._headers(message, mirrored)}
            body = encode(message)
            async with self._http.stream("POST", self._url, content=body, headers=headers) as reply:
                if message.get("method") == "initialize" and names.SESSION in reply.headers:
                    self._session[names.SESSION] = reply.headers[names.SESSION]
                status = reply.status_code
                arrived = reply.is_success or status >= 500 or status in (408, 499)
                reason = "The server " + ("sent no reply." if reply.is_success else f"said HTTP {status}.")
                if has_ended := status == 404 and names.SESSION in headers:
                    reason = "The server has ended the session."
                else:
                    await self._read(reply, events, post)
        except OverflowError:
            reason, events.last_id = f"The reply is larger than {wire.MAX_MESSAGE_BYTES >> 20} MiB.", ""
        except (httpx.HTTPError, OSError, ValueError) as error:
            arrived = not isinstance(error, _NOT_SENT)
            reason = "The connection to the server broke." if arrived else "The server cannot be reached."
        except asyncio.CancelledError:
            if self._awaits(post):
                self._open.pop(post.key or "", None)
            raise
        if self._awaits(post) and events.last_id and not wire.is_stateless(message):
            await asyncio.sleep(events.retry)
            await self._follow(events, post)
        if self._awaits(post):
            await asyncio.to_thread(self._fail, post, reason, arrived)
        if has_ended:
            await asyncio.to_thread(self.on_end, reason)
        elif message.get("method") == "notifications/initialized":
            self._listening = asyncio.create_task(self._follow(Events(), post))

    async def _follow(self, events: Events, post: _Post) -> None:
        """Resumes a request's stream or, after a notification, listens for what the server says unasked."""
        failures = 0
        while failures < _RESUMPTIONS:
            before, is_open = events.last_id, False
            headers = self._session | ({"last-event-id": before} if before else {})
            events.restart()
            with suppress(httpx.HTTPError, OSError, ValueError, OverflowError):
                async with self._http.stream("GET", self._url, headers=headers) as reply:
                    if not (is_open := reply.is_success):
                        return
                    await self._read(reply, events, post)
            if post.key is not None and not self._awaits(post):
                return
            failures = 0 if events.last_id != before or (is_open and post.key is None) else failures + 1
            await asyncio.sleep(max(events.retry, 0.05))

    async def _read(self, reply: httpx.Response, events: Events, post: _Post) -> None:
        kind, body = reply.headers.get("content-type", "").lower(), bytearray()
        async for chunk in reply.aiter_bytes():
            if kind.startswith("text/event-stream"):
                for data in events.feed(chunk):
                    await asyncio.to_thread(hear, self, data, post.key)
                if post.key is not None and not self._awaits(post):
                    return
            else:
                body += chunk
                if len(body) > wire.MAX_MESSAGE_BYTES:
                    raise OverflowError
        if body and self._awaits(post) and kind.startswith("application/json"):
            with suppress(wire.Malformed):
                message = wire.from_server(bytes(body))
                if "jsonrpc" in message and "method" not in message:
                    # An error from the transport's own checks does not know the request's id.
                    message["id"] = post.message["id"]
                    await asyncio.to_thread(self.on_message, message, post.key)

    # It hears the server first, to learn what later requests need.

    def on_message(self, message: Message, key: str | None) -> None:
        post = None if "method" in message else self._open.pop(str(message.get("id")), None)
        method = post and post.message["method"]
        revision, tools = (dig(message, ("result", name)) for name in ("protocolVersion", "tools"))
        if method == "initialize" and type(revision) is str:
            self._session[names.VERSION] = revision
        elif method == "tools/list" and type(tools) is list:
            self._schemas |= {str(dig(tool, ("name",))): dig(tool, ("inputSchema",)) for tool in tools}
        self._listener.on_message(message, key)

    def on_failure(self, key: str, reason: str, *, arrived: bool) -> None:
        self._open.pop(key, None)
        self._listener.on_failure(key, reason, arrived=arrived)

    def on_end(self, reason: str) -> None:
        self._listener.on_end(reason)

    async def _close(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if names.SESSION in self._session:
            with suppress(httpx.HTTPError):
                await self._http.delete(self._url, headers=self._session, timeout=1)
        await self._http.aclose()

    def close(self, grace: float) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            wait([self._start(self._close())], grace + 2)
            self._loop.call_soon_threadsafe(self._loop.stop)
