"""The server's side of the proxy, and the server as a child process."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Protocol

from runlatch.core.errors import InputError
from runlatch.core.text import printable
from runlatch.core.values import encode
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.wire import Message


class Listener(Protocol):
    """Hears a server, on the upstream's threads. A `key` is a request's id as text."""

    def on_message(self, message: Message, key: str | None) -> None:
        """`key` names the request that the message came in answer to, where the transport shows that."""

    def on_failure(self, key: str, reason: str, *, arrived: bool) -> None:
        """One request will get no reply. Unless it may have `arrived`, the server did nothing."""

    def on_end(self, reason: str) -> None:
        """No request will get a reply."""


class Upstream(Protocol):
    def send(self, message: Message, headers: Mapping[str, str]) -> None: ...
    def close(self, grace: float) -> None:
        """Gives the server `grace` seconds to finish its replies."""


Connect = Callable[[Listener], Upstream]


def note(text: str) -> None:
    """For the person: clients keep a server's standard error as its log."""
    with suppress(OSError):
        print("\n".join(map(printable, f"runlatch: {text}".split("\n"))), file=sys.stderr, flush=True)


def hear(listener: Listener, data: bytes, key: str | None = None) -> None:
    try:
        message = wire.from_server(data)
    except wire.Malformed as fault:
        note(f"A message from the server was dropped. {fault}")
        if fault.request_id is not None:
            listener.on_failure(str(fault.request_id), f"The reply was dropped. {fault}", arrived=True)
    else:
        listener.on_message(message, key)


class Lines:
    """Cuts a stream into lines. Of a line past the limit it keeps enough to refuse it by its id."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """An empty chunk is the end of the stream."""
        lines = (chunk or b"\n").split(b"\n")
        rest = lines.pop()
        if self._partial and lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        if rest:
            self._partial += rest
            del self._partial[wire.MAX_MESSAGE_BYTES : -wire.EDGE]
        return [*filter(bytes.strip, lines)]


def read_chunk(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 1 << 16)
    except OSError:
        return b""


def write_line(descriptor: int, message: Message) -> None:
    data = encode(message) + b"\n"
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def find_program(command: Sequence[str]) -> str:
    if (program := shutil.which(command[0])) is None:
        hint = " Give the command and its arguments as separate words." if " " in command[0] else ""
        raise InputError(f"The server cannot start: {command[0]} is not a program on the PATH.{hint}")
    return program


class Process:
    """A server on stdio. It does not inherit Runlatch's own settings, which can hold a token."""

    def __init__(self, command: Sequence[str], listener: Listener, stderr: IO[bytes] | None = None) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RUNLATCH_")}
        try:
            self._process = subprocess.Popen(
                [find_program(command), *command[1:]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                bufsize=0,
            )
        except OSError as error:
            raise InputError(f"The server cannot start: {command[0]}: {error.strerror}.") from None
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._listener, self._writing = listener, threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._reader.start()
        self._watcher.start()

    def _read(self) -> None:
        lines, chunk, output = Lines(), b"start", self._output.fileno()
        try:
            while chunk:
                for line in lines.feed(chunk := read_chunk(output)):
                    hear(self._listener, line)
        finally:
            self._output.close()
            self._stop(1)  # a server that cannot reply is of no use

    def _watch(self) -> None:
        status = self._process.wait()
        self._reader.join(2)  # a child of the server may hold the pipe open for good
        self._listener.on_end(f"The server exited with status {status}.")

    def send(self, message: Message, headers: Mapping[str, str]) -> None:
        try:
            with self._writing:
                write_line(self._input.fileno(), message)
        except (OSError, ValueError):
            if wire.is_request(message):
                self._listener.on_failure(str(message["id"]), "The server has stopped.", arrived=False)

    def _stop(self, grace: float) -> None:
        for seconds, stop in ((grace, self._process.terminate), (1, self._process.kill)):
            try:
                self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                stop()

    def close(self, grace: float) -> None:
        if self._writing.acquire(timeout=grace):
            self._input.close()
            self._writing.release()
        self._stop(grace)
        self._watcher.join(5)
