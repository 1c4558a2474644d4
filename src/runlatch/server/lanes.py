"""Threads that wait for locks and disks, so that the event loop never does."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from runlatch.core.errors import Unavailable
from runlatch.store.base import LOCK_TIMEOUT

T = TypeVar("T")

MAX_WAITING = 10_000
_OVERLOADED = "The server has more work than its store can take."

Job = tuple["asyncio.Future[Any]", float, Callable[..., Any], tuple[Any, ...]]


class Lane:
    """A pool that is called from one event loop. Unlike an executor, it refuses work that would wait long."""

    def __init__(self, threads: int) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._most, self._threads, self._unfinished = threads, 0, 0

    def run(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        if self._unfinished >= MAX_WAITING:
            raise Unavailable(_OVERLOADED)
        self._unfinished += 1
        if self._threads < self._unfinished and self._threads < self._most:
            self._threads += 1
            threading.Thread(target=self._work, name="runlatch-lane", daemon=True).start()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((future, time.monotonic() + LOCK_TIMEOUT, function, arguments))
        return future

    async def stream(self, chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        while (chunk := await self.run(next, chunks, None)) is not None:
            yield chunk

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            self._do(*job)
            del job  # an idle thread must not keep a payload

    def _do(
        self, future: "asyncio.Future[Any]", latest: float, function: Callable[..., Any], arguments: Any
    ) -> None:
        outcome: tuple[Callable[[Any], None], Any]
        try:
            if time.monotonic() > latest:
                raise Unavailable(_OVERLOADED)
            outcome = future.set_result, function(*arguments)
        except Exception as error:
            outcome = future.set_exception, error
        with suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(self._finish, future, *outcome)

    def _finish(self, future: "asyncio.Future[Any]", give: Callable[[Any], None], value: Any) -> None:
        self._unfinished -= 1
        if not future.cancelled():
            give(value)

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)
