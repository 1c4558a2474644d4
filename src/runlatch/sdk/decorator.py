"""Wraps a function so that each call goes through the current run."""

from __future__ import annotations  # `bind` is made for each call

import inspect
from collections.abc import Callable, Collection
from functools import lru_cache, wraps
from typing import Any

from runlatch.core.errors import ConfigError
from runlatch.core.registry import Declared
from runlatch.sdk.drivers import Steps, adrive, drive
from runlatch.sdk.run import Run
from runlatch.sdk.sequence import Invocation


def guarded(
    function: Callable[..., Any],
    tool: str,
    ignore: Collection[str],
    current: Callable[[str], Run],
    declared: Declared | None,
) -> Callable[..., Any]:
    if inspect.isasyncgenfunction(function):
        raise TypeError(f"{tool} is an async generator, whose output cannot be judged whole. Return a list.")
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    hidden = {*ignore, *(name for name in names[:1] if name in ("self", "cls"))}
    if declared is not None and not any(p.kind is p.VAR_KEYWORD for p in parameters):
        seen = signature.parameters.keys() - (hidden - {declared.spec.idempotency_argument})
        if faults := [f"Tool {tool}: {fault}" for fault in declared.signature_faults(seen)]:
            raise ConfigError(*faults)

    @lru_cache(maxsize=256)
    def check_shape(positional: int, named: tuple[str, ...]) -> None:
        """A call that Python would refuse must fail before it is admitted, not as an unknown outcome."""
        signature.bind(*range(positional), **dict.fromkeys(named))

    def steps(positional: tuple[Any, ...], named: dict[str, Any]) -> Steps[Any]:
        run = current(tool)
        check_shape(len(positional), tuple(named))
        given = defaults | named
        if positional:
            given.update(zip(names, positional, strict=False))
        if rest is not None and len(positional) > len(names):
            given[rest] = positional[len(names) :]
        for name in hidden:
            given.pop(name, None)

        def bind(admitted: dict[str, Any]) -> Invocation:
            if admitted is given or not (added := _changed(given, admitted)):
                return Invocation(function, positional, named)
            in_place = tuple(added.pop(name, value) for name, value in zip(names, positional, strict=False))
            return Invocation(function, in_place + positional[len(names) :], named | added)

        return run.steps(tool, given, bind)

    if inspect.iscoroutinefunction(function):

        @wraps(function)
        async def call_async(*positional: Any, **named: Any) -> Any:
            return await adrive(steps(positional, named))

        return call_async

    @wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        return drive(steps(positional, named))

    return call


def _changed(given: dict[str, Any], admitted: dict[str, Any]) -> dict[str, Any]:
    """What the guard adds to a call: its idempotency key."""
    return {name: value for name, value in admitted.items() if name not in given or given[name] is not value}
