"""An activity's handle that goes on to a second task where the first fails with a hold.

A task around the first would add a turn of the event loop to every activity. That can reorder a
workflow's commands, and break the replay of a history from before the plugin. This adds none.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, copy_context
from typing import Any

Resume = Callable[[BaseException], Coroutine[Any, Any, Any] | None]
Callback = Callable[[Any], object]


class ResumingHandle:
    """A future to asyncio. `resume` gives the coroutine that takes over after a failure, if any."""

    _asyncio_future_blocking = False

    def __init__(self, first: "asyncio.Task[Any]", resume: Resume) -> None:
        self._current, self._context = first, copy_context()
        self._resume: Resume | None = resume
        self._callbacks: list[Callback] = []
        self._was_cancelled = False
        first.add_done_callback(lambda _: self._task())  # also where nobody awaits it

    def _task(self) -> "asyncio.Task[Any]":
        first, resume = self._current, self._resume
        if resume is not None and first.done():
            self._resume = None
            error = None if first.cancelled() else first.exception()
            if error is not None and (rest := resume(error)) is not None:
                self._current = asyncio.create_task(rest, context=self._context)
                if self._was_cancelled:
                    self._current.cancel()
        return self._current

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task(), name)

    def __await__(self) -> Generator[Any, None, Any]:
        if not self.done():
            self._asyncio_future_blocking = True
            yield self
        return self.result()

    def cancel(self, msg: Any = None) -> bool:
        self._was_cancelled = True
        return self._task().cancel(msg)

    def add_done_callback(self, callback: Callback, *, context: Context | None = None) -> None:
        def relay(_: object) -> None:
            if not (task := self._task()).done():
                task.add_done_callback(relay, context=context)
            elif callback in self._callbacks:
                self._callbacks.remove(callback)
                callback(self)

        self._callbacks.append(callback)
        self._task().add_done_callback(relay, context=context)

    def remove_done_callback(self, callback: Callback) -> int:
        removed = self._callbacks.count(callback)
        self._callbacks = [each for each in self._callbacks if each != callback]
        return removed
