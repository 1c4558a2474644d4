"""Runs a sequence of effects, written once as a generator, from sync or from async code."""

import os
import time
from collections.abc import Callable, Generator
from functools import cache
from inspect import isawaitable, iscoroutinefunction
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

# `engine` blocks briefly and must finish once begun; `user` is the user's code; `sleep` takes seconds.
Effect = tuple[Literal["engine", "user", "sleep"], Callable[[Any], Any], Any]
Steps = Generator[Effect, Any, T]


class CallerLeft(BaseException):
    """The task was cancelled while the engine worked. The engine finished, and gave `reply`."""

    def __init__(self, reply: Any, cancellation: BaseException) -> None:
        self.reply, self.cancellation = reply, cancellation


class NotStarted(TypeError):
    """An async function was called from sync code, so none of it ran."""


def sleep(seconds: float) -> Effect:
    return "sleep", time.sleep, seconds


def drive(steps: Steps[T]) -> T:
    try:
        kind, function, argument = next(steps)
        while True:
            try:
                value = function(argument)
                if kind == "user" and type(value) is CoroutineType:
                    value.close()
                    raise NotStarted("This function is async: use `await run.acall(...)`.")
            except BaseException as error:
                kind, function, argument = steps.throw(error)
            else:
                kind, function, argument = steps.send(value)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    except RuntimeError as error:
        if isinstance(error.__cause__, StopIteration) and error.args == ("generator raised StopIteration",):
            raise error.__cause__ from None  # the tool's own, which Python wraps as it leaves our generator
        raise


@cache
def _engine_threads() -> "ThreadPoolExecutor":
    """Apart from the loop's own pool, so that slow tools cannot keep a settlement waiting."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(32, "runlatch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_engine_threads.cache_clear)


async def _shielded(function: Callable[[Any], Any], argument: Any) -> Any:
    import asyncio

    future = asyncio.get_running_loop().run_in_executor(_engine_threads(), function, argument)
    cancellation = None
    while not future.done():
        try:
            await asyncio.shield(future)
        except asyncio.CancelledError as error:
            cancellation = error
        except Exception:
            break
    if cancellation is None:
        return future.result()
    raise CallerLeft(None if future.exception() else future.result(), cancellation)


async def adrive(steps: Steps[T]) -> T:
    import asyncio

    try:
        kind, function, argument = next(steps)
        while True:
            try:
                if kind == "engine":
                    value = await _shielded(function, argument)
                elif kind == "sleep":
                    value = await asyncio.sleep(argument, result=argument)
                else:
                    inline = iscoroutinefunction(argument.function)
                    value = function(argument) if inline else await asyncio.to_thread(function, argument)
                    if isawaitable(value):
                        value = await value
            except BaseException as error:
                kind, function, argument = steps.throw(error)
            else:
                kind, function, argument = steps.send(value)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    except CallerLeft as left:
        raise left.cancellation from None
