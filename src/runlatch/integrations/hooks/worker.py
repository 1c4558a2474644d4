"""Keeps a project's engine loaded between events. It holds no state of its own, so it may die at any time.

`worker CONFIG SOCKET FD` serves the socket that the client made; `worker CONFIG` answers once, on stdio.
"""

import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from runlatch.core.errors import RunlatchError
from runlatch.core.text import printable
from runlatch.core.values import encode
from runlatch.integrations.hooks.client import DEADLINE, GREETING
from runlatch.integrations.hooks.door import Door
from runlatch.integrations.hooks.hosts import read_event
from runlatch.integrations.reloading import LiveEngine, stamp
from runlatch.sdk.guard import Guard

IDLE = 600  # seconds


class Worker:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._engine: LiveEngine | None = None
        self._door: Door | None = None

    def _current_door(self) -> Door:
        engine = self._engine = self._engine or LiveEngine(self._path)
        config = engine.reload()
        if self._door is None or self._door.config is not config:
            self._door = Door(Guard(engine), config)
        return self._door

    def answer(self, event: bytes, host: str | None, agent: str | None) -> tuple[int, bytes]:
        """The exit status, with the line for stdout if that is 0, and for stderr if it is 2."""
        try:
            return 0, encode(self._current_door().respond(read_event(event, host), agent)) + b"\n"
        except Exception as error:
            cause = str(error) if isinstance(error, RunlatchError) else f"{type(error).__name__}: {error}"
            cause = "\n".join(map(printable, cause.split("\n")))
            return 2, f"Runlatch cannot decide, so this is blocked. Tell the user:\n{cause}\n".encode()

    def answer_client(self, request: bytes) -> bytes:
        host, agent, size, rest = request.split(b"\n", 3)
        pairs = (each.partition(b"=") for each in rest[: int(size)].split(b"\0"))
        if (environment := {name: value for name, _, value in pairs if name}) != dict(os.environb):
            os.environb.clear()
            os.environb.update(environment)
        status, line = self.answer(rest[int(size) :], host.decode(), agent.decode() or None)
        return b"%d%b" % (status, line)

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()
        self._engine = self._door = None


def _code() -> dict[str, object]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("runlatch.")]
    return {file: stamp(file) for file in (__file__, *(module.__file__ or "" for module in modules))}


def serve(worker: Worker, listener: socket.socket, name: str) -> None:
    """Ends when it is idle, when its socket is removed or replaced, or when the package changes."""
    own, code, last_used = stamp(name), _code(), time.monotonic()
    listener.settimeout(0.5)
    while own is not None and stamp(name) == own and time.monotonic() - last_used < IDLE:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            continue
        with connection, suppress(OSError, ValueError):
            if any(stamp(file) != identity for file, identity in code.items()):
                listener.close()
                return
            connection.settimeout(DEADLINE / 5)
            connection.sendall(GREETING)
            request = b"".join(iter(lambda: connection.recv(1 << 20), b""))  # noqa: B023
            connection.sendall(worker.answer_client(request))
        last_used = time.monotonic()
    listener.close()


def main(config: str, name: str | None = None, descriptor: str = "") -> None:
    worker = Worker(Path(config))
    try:
        if name is None:
            sys.stdout.buffer.write(worker.answer_client(sys.stdin.buffer.read()))
        else:
            serve(worker, socket.socket(fileno=int(descriptor)), name)
    finally:
        worker.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
