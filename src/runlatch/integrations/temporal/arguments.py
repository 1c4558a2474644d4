"""An activity as a tool: its arguments by name, and its result from what the guard has kept."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, get_origin, get_type_hints, is_typeddict

import msgspec
from temporalio import activity
from temporalio.common import RawValue

from runlatch.core.registry import Declared
from runlatch.sdk import decorator


class LostResult(Exception):
    """Any stand-in for it, such as `None`, would read as the destination's answer."""


def _field_names(kind: Any) -> list[str] | None:
    kind = get_origin(kind) or kind
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if is_typeddict(kind):
        return list(kind.__annotations__)
    return list(kind.model_fields) if hasattr(kind, "model_fields") else None


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if (names := _field_names(type(value))) is None:
        return None
    return {name: getattr(value, name) for name in names} | (getattr(value, "model_extra", None) or {})


def _with_fields(value: Any, changes: dict[str, Any]) -> Any:
    if isinstance(value, Mapping):
        return {**value, **changes}
    if dataclasses.is_dataclass(type(value)):
        return dataclasses.replace(value, **changes)
    return value.model_copy(update=changes)


class Shape:
    """Arguments take their parameters' names. A sole dataclass, model or dict gives its fields instead."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function if inspect.isroutine(function) else function.__call__  # type: ignore[operator]
        self._signature = inspect.signature(function)
        self._hints = get_type_hints(self._function)
        names = list(self._signature.parameters)
        # By its annotation and never by a value, so that the names are those that were checked at set-up.
        kind = self._hints.get(names[0]) if len(names) == 1 else None
        is_dict = (get_origin(kind) or kind) in (dict, Mapping)
        fields = _field_names(kind)
        self._sole = names[0] if is_dict or fields is not None else None
        self._names = fields if self._sole else names  # None where only a call can tell

    def _bound(self, positional: Sequence[Any]) -> inspect.BoundArguments:
        bound = self._signature.bind(*positional)
        bound.apply_defaults()
        return bound

    def named(self, positional: Sequence[Any]) -> dict[str, Any]:
        given = self._bound(positional).arguments
        fields = _fields(given[self._sole]) if self._sole else None
        return dict(given) if fields is None else fields

    def changed(self, positional: Sequence[Any], changes: dict[str, Any]) -> Sequence[Any]:
        """The arguments with what the guard adds: the idempotency key."""
        bound = self._bound(positional)
        if self._sole and _fields(value := bound.arguments[self._sole]) is not None:
            changes = {self._sole: _with_fields(value, changes)}
        bound.arguments.update(changes)
        return bound.args

    def faults(self, tool: Declared | None) -> Iterator[str]:
        """Why the guard could not do what is declared."""
        if getattr(self._function, "__globals__", None) is vars(decorator):
            yield "it has `@guard.tool`, but the plugin guards it. Use `guard.register` for a look-up."
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        if code is not None and "raise_complete_async" in code.co_names:
            yield "it completes asynchronously, so its result would pass no gate."
        if RawValue in self._hints.values():
            yield "it takes or returns a RawValue, which the guard cannot read."
        if tool is None:
            return
        if self._names is not None:
            yield from tool.signature_faults(self._names)
        elif self._sole in tool.named:
            yield f"the keys of '{self._sole}' are its arguments: declare them without that name."

    def released(self, output: Any) -> Any:
        """A held result comes back as plain data."""
        with suppress(msgspec.ValidationError, TypeError):
            return msgspec.convert(output, self._hints.get("return", Any))
        return output

    def from_receipt(self, receipt: dict[str, Any]) -> Any:
        """The result of a write that is done. Raises `LostResult` unless the receipt has all of it."""
        kind = self._hints.get("return", Any)
        if kind is NoneType:
            return None
        converter = activity.payload_converter()
        with suppress(TypeError, ValueError, RuntimeError):
            result = converter.from_payload(converter.to_payload(receipt), kind)
            # Neither an empty dict nor a field's default is what the destination answered.
            if (fields := _fields(result)) and receipt.keys() >= {*fields, *(_field_names(kind) or ())}:
                return result
        raise LostResult
