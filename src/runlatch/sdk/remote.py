"""The engine on a server. Whatever goes wrong on the way there is `Unavailable`, so no tool runs."""

import os
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from runlatch.core.errors import ConfigError, Denied, InputError, NotFound, Unavailable
from runlatch.core.records import Actor
from runlatch.core.values import decoder
from runlatch.engine.gates import refusal
from runlatch.engine.protocol import Act, Admit, Check, Export, Open, Query, Read, Reading, Settle, Verdict
from runlatch.sdk import wire
from runlatch.sdk.address import origin_fault

T = TypeVar("T")

CONNECT_TIMEOUT = 5.0  # seconds
AGENT_TIMEOUT = 15.0  # longer than the server waits for a lock
OPERATOR_TIMEOUT = 120.0
PAUSES = (0, 0.05, 0.25, 0.7)  # before each further try
KEPT_FOR = 50.0  # an idle connection, before something on the way drops it without a word

_PASSING = (429, 502, 503, 504)
_ERRORS = {"invalid": InputError, "too_large": InputError, "not_found": NotFound}
_ERRORS_OF_RIGHT = ("forbidden", "denied")

_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(decoder)


class RemoteEngine:
    """Implements `Engine`. Safe across threads and forks. The token says who acts, and for which tenant."""

    def __init__(self, url: str, token: str | None) -> None:
        if fault := origin_fault(url):
            raise ConfigError(f"The server's address in `store` {fault}.")
        token = (token or "").strip()
        if not token or not token.isascii() or not token.isprintable():
            raise ConfigError(
                f"The server {url} needs a token, in `token:` or $RUNLATCH_TOKEN. "
                "`runlatch token create` makes one, where the server runs."
            )
        self.url, self._parts = url.rstrip("/"), urlsplit(url.rstrip("/"))
        lines = (
            f"Host: {self._parts.netloc}",
            f"Authorization: Bearer {token}",
            "Content-Type: application/json",
        )
        self._headers = "".join(f"{line}\r\n" for line in lines)
        self._tls = ssl.create_default_context() if self._parts.scheme == "https" else None
        self._idle: list[tuple[HTTPConnection, float]] = []
        self._process = os.getpid()

    def open(self, message: Open) -> Verdict:
        return self._verdict("open", message)

    def admit(self, message: Admit) -> Verdict:
        return self._verdict("admit", message)

    def settle(self, message: Settle) -> Verdict:
        return self._verdict("settle", message)

    def check(self, message: Check) -> Verdict:
        return self._verdict("check", message)

    def read(self, message: Read) -> Reading:
        return self._post("/v1/read", wire.pack(wire.VERBS["read"], message, ""), Reading, AGENT_TIMEOUT)

    def act(self, message: Act[T], actor: Actor) -> T:
        """The server records the token's holder as the actor, whoever `actor` is."""
        return self._operate(msgspec.structs.replace(message, attempt=message.attempt or _attempt()))

    def query(self, message: Query[T]) -> T:
        return self._operate(message)

    def export(
        self, message: Export, progress: Callable[[int, int], None] = lambda *_: None
    ) -> Iterator[bytes]:
        """The server tells no progress. A refusal is raised here, and a broken stream as it is read."""
        request = self._request("/v1/export", wire.to_json(message))
        with ExitStack() as stack, self._reaching():
            connection = stack.enter_context(closing(self._connect()))
            response = stack.enter_context(_send(connection, request, OPERATOR_TIMEOUT))
            if response.status != 200 or response.getheader("content-type") != "application/zip":
                raise self._failure(response.status, response.read())
            return self._chunks(response, stack.pop_all())

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection, _ in idle:
            connection.close()

    def _chunks(self, response: HTTPResponse, opened: ExitStack) -> Iterator[bytes]:
        with opened, self._reaching():
            while chunk := response.read(1 << 20):
                yield chunk

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, HTTPException) as lost:
            raise self._unreachable(lost) from None

    def _unreachable(self, lost: Exception) -> Unavailable:
        cause = getattr(lost, "verify_message", None) or getattr(lost, "strerror", None)
        cause = cause or ("it timed out" if isinstance(lost, TimeoutError) else "its reply broke off")
        return Unavailable(f"The server {self.url} cannot be reached: {cause.rstrip('.')}.")

    def _request(self, path: str, body: bytes) -> bytes:
        head = f"POST {self._parts.path}{path} HTTP/1.1\r\n{self._headers}{_trace_header()}"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    def _verdict(self, verb: str, message: Any) -> Verdict:
        body = wire.pack(wire.VERBS[verb], message, _attempt())
        try:
            verdict = self._post(f"/v1/{verb}", body, wire.Verdict, AGENT_TIMEOUT)
        except Denied as error:
            return refusal("forbidden", str(error))
        return Verdict(**msgspec.structs.asdict(verdict))

    def _operate(self, message: Act[T] | Query[T]) -> T:
        from runlatch.engine.operator.catalog import reply_type  # an agent's process never loads these

        kind = type(message)
        reply: T = self._post(wire.path_of(kind), wire.to_json(message), reply_type(kind), OPERATOR_TIMEOUT)
        return reply

    def _post(self, path: str, body: bytes, reply: type[T], timeout: float) -> T:
        """Sends the same bytes until they are answered. Their attempt id has the server do them once."""
        request, deadline = self._request(path, body), time.monotonic() + timeout
        for pause in (*PAUSES, None):
            try:
                status, data = self._exchange(request, timeout)
                if status == 200:
                    return _decoder(reply).decode(data)  # type: ignore[no-any-return]
                error = self._failure(status, data)
                if status not in _PASSING:
                    raise error
            except (OSError, HTTPException) as lost:
                self.close()  # the other idle connections went the same way
                error = self._unreachable(lost)
            except (ValueError, ArithmeticError, RecursionError):
                raise Unavailable(f"What answers at {self.url} is not this version of Runlatch.") from None
            if pause is None or time.monotonic() + pause >= deadline:
                break
            time.sleep(pause)
        raise error

    def _failure(self, status: int, data: bytes) -> Exception:
        try:
            failure = _decoder(wire.Failure).decode(data)
        except ValueError:
            return Unavailable(f"The server {self.url} answered with status {status}. Is it Runlatch?")
        if failure.error in _ERRORS:
            return _ERRORS[failure.error](failure.message)
        if failure.error in _ERRORS_OF_RIGHT:
            return Denied(failure.message)
        return Unavailable(f"The server {self.url} says: {failure.message}")

    def _exchange(self, request: bytes, timeout: float) -> tuple[int, bytes]:
        connection = self._connection()
        try:
            with _send(connection, request, timeout) as response:
                data = response.read()
        except BaseException:
            connection.close()
            raise
        if response.will_close:
            connection.close()
        else:
            self._idle.append((connection, time.monotonic() + KEPT_FOR))
        return response.status, data

    def _connection(self) -> HTTPConnection:
        if self._process != os.getpid():  # a fork: the parent still reads from these
            self.close()
            self._process = os.getpid()
        try:
            connection, good_until = self._idle.pop()
            if time.monotonic() < good_until:
                return connection
            connection.close()
            self.close()
        except IndexError:
            pass
        return self._connect()

    def _connect(self) -> HTTPConnection:
        if self._tls is None:
            connection = HTTPConnection(self._parts.netloc, timeout=CONNECT_TIMEOUT)
        else:
            connection = HTTPSConnection(self._parts.netloc, timeout=CONNECT_TIMEOUT, context=self._tls)
        connection.connect()
        return connection


def _send(connection: HTTPConnection, request: bytes, timeout: float) -> HTTPResponse:
    if connection.sock.gettimeout() != timeout:
        connection.sock.settimeout(timeout)
    connection.send(request)  # in one piece: `connection.request` sends two, and the server wakes twice
    response = HTTPResponse(connection.sock)
    response.begin()
    return response


def _attempt() -> str:
    return os.urandom(12).hex()


def _trace_header() -> str:
    """Joins the server's span to the caller's, where the program uses OpenTelemetry."""
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current is None or not (span := current().get_span_context()).is_valid:
        return ""
    return f"traceparent: 00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}\r\n"
