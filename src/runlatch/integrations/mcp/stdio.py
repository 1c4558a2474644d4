"""The client's side on standard input and output."""

import os
import select
import signal
import threading
import time
from queue import Empty, SimpleQueue

from runlatch.core.errors import RunlatchError
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.gate import Exchange
from runlatch.integrations.mcp.identity import Settings
from runlatch.integrations.mcp.relay import Relay
from runlatch.integrations.mcp.upstream import Connect, Lines, note, read_chunk, write_line
from runlatch.integrations.mcp.wire import Message
from runlatch.sdk.guard import Guard

_INPUT, _OUTPUT = 0, 1
_GRACE = 5
_FRESH = 1  # seconds; a script pipes its requests in and closes at once, and still reads the replies
_READ_AHEAD = 16


def _has_input() -> bool:
    return os.name != "nt" and bool(select.select([_INPUT], [], [], 0)[0])


class _Stdio:
    def __init__(self, guard: Guard, settings: Settings, connect: Connect) -> None:
        self._writing = threading.Lock()
        self._is_closing = False
        self._failure: str | None = None
        self._stops: SimpleQueue[float] = SimpleQueue()  # each is the grace that the server gets
        self._relay = Relay(guard, settings, connect, self)
        self._pulse = settings.pulse

    def deliver(self, message: Message, key: str | None) -> bool:
        try:
            with self._writing:
                write_line(_OUTPUT, message)
        except OSError:
            self._stops.put(_GRACE)
            return False
        return True

    def end(self, reason: str) -> None:
        if not self._is_closing:
            self._failure = reason
            self._stops.put(0)

    def _receive(self, line: bytes) -> Exchange | None:
        try:
            return self._relay.receive(wire.from_client(line))
        except wire.Malformed as fault:
            note(f"A message from the client was refused. {fault}")
            self.deliver(fault.reply(), None)
            return None

    def _read(self) -> None:
        lines, chunk = Lines(), b"start"
        try:
            while chunk:
                passed: list[Exchange] = []
                # What arrived while the guard decided is read first: it may cancel the call.
                for _ in range(_READ_AHEAD):
                    passed += filter(None, map(self._receive, lines.feed(chunk := read_chunk(_INPUT))))
                    if not chunk or not _has_input():
                        break
                if not chunk:
                    self._relay.desert([each for each in passed if time.monotonic() - each.since < _FRESH])
                for exchange in passed:
                    self._relay.forward(exchange)
        finally:
            self._stops.put(_GRACE)

    def serve(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stops.put(0))
        threading.Thread(target=self._read, daemon=True).start()
        grace, self._is_closing = self._next_stop(), True
        if grace:  # a signal cuts it short
            closing = threading.Thread(target=self._close, args=(grace,), daemon=True)
            closing.start()
            while self._stops.get():
                pass
        self._relay.close(0)
        if self._failure is not None:
            raise RunlatchError(self._failure)

    def _next_stop(self) -> float:
        while True:
            try:
                return self._stops.get(timeout=self._pulse)
            except Empty:
                self._relay.keep_open()

    def _close(self, grace: float) -> None:
        try:
            self._relay.close(grace)
        finally:
            self._stops.put(0)


def serve_stdio(guard: Guard, settings: Settings, connect: Connect) -> None:
    """Relays until the client leaves. Raises if the server goes first."""
    _Stdio(guard, settings, connect).serve()
