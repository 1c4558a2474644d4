"""Finds spans in what exporters write: OTLP JSON, an SDK's or Phoenix's dump, or bare attributes."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from runlatch.replay.transcripts.events import recorded_name, recorded_seconds
from runlatch.replay.transcripts.messages import decoded, listed

_CONTAINERS = (
    "resourceSpans",
    "resource_spans",
    "batches",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "spans",
    "data",
)
_NAMESPACES = ("gen_ai.", "openinference.", "attributes.")
# Dumps may nest what the conventions spell with dots. Only namespaces are unfolded, never a value.
_NESTED = {"gen_ai", "gen_ai.tool", "gen_ai.tool.call", "gen_ai.operation", "gen_ai.conversation"}
_NESTED |= {"openinference", "openinference.span", "llm", "tool", "tool_call", "session", "user", "retrieval"}


class Span(Struct, frozen=True, kw_only=True):
    trace: str | None
    id: str | None
    name: str | None
    start: float  # seconds, since milliseconds cannot order quick calls; 0 where none is recorded
    end: float
    failed: bool
    attributes: dict[str, Any]

    def get(self, *keys: str) -> Any:
        return _first(self.attributes, *keys)


def _first(fields: dict[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def holds_spans(value: Any) -> bool:
    return next(_raw_spans(value), None) is not None


def find_spans(value: Any) -> Iterator[Span]:
    return map(_span, _raw_spans(value))


def _raw_spans(value: Any) -> Iterator[dict[str, Any]]:
    for entry in listed(value):
        match entry:
            case {"spanId": _} | {"span_id": _} | {"context": {"span_id": _}} | {"context.span_id": _}:
                yield entry
            case {"attributes": dict(fields)} | dict(fields) if any(
                k.startswith(_NAMESPACES) for k in fields
            ):
                yield entry
            case dict():
                yield from _raw_spans(_first(entry, *_CONTAINERS))


def _span(raw: dict[str, Any]) -> Span:
    fields = {**raw, **raw["context"]} if isinstance(raw.get("context"), dict) else raw
    times = [
        _first(raw, f"{edge}TimeUnixNano", f"{edge}_time_unix_nano", f"{edge}_time", f"{edge}Time")
        for edge in ("start", "end")
    ]
    start, end = (recorded_seconds(time) or 0.0 for time in times)
    status = raw.get("status")
    code = _first(status if isinstance(status, dict) else raw, "code", "status_code")
    attributes = _attributes(decoded(raw.get("attributes", raw)))
    if kind := raw.get("span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    return Span(
        trace=recorded_name(_first(fields, "traceId", "trace_id", "context.trace_id")),
        id=recorded_name(_first(fields, "spanId", "span_id", "context.span_id")),
        name=recorded_name(raw.get("name")),
        start=start,
        end=max(start, end),
        failed=code == 2 or str(code).upper().endswith("ERROR") or "error.type" in attributes,
        attributes=attributes,
    )


def _attributes(value: Any, prefix: str = "") -> dict[str, Any]:
    if isinstance(value, list):
        return _pairs(value)
    flat: dict[str, Any] = {}
    for key, inner in value.items() if isinstance(value, dict) else ():
        name = prefix + key.removeprefix("attributes.")
        if isinstance(inner, dict) and (
            name in _NESTED or (name in ("input", "output") and "value" in inner)
        ):
            flat |= _attributes(inner, f"{name}.")
        else:
            flat[name] = inner
    return flat


def _pairs(pairs: list[Any]) -> dict[str, Any]:
    return {str(pair.get("key")): _any_value(pair.get("value")) for pair in pairs if isinstance(pair, dict)}


def _any_value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type, and writes 64-bit integers as strings."""
    match value:
        case {"arrayValue": dict(array)} | {"array_value": dict(array)}:
            return [_any_value(item) for item in listed(array.get("values"))]
        case {"kvlistValue": dict(pairs)} | {"kvlist_value": dict(pairs)}:
            return _pairs(listed(pairs.get("values")))
        case {"intValue": number} | {"int_value": number}:
            return decoded(number)
        case dict():
            return next(iter(value.values()), None)
    return value
