"""Keeps users' text as text when a person reads it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any


def printable(text: str) -> str:
    """Escapes control and direction characters, which could redraw a terminal or fool a reviewer."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def moment(millis: int) -> datetime:
    return datetime.fromtimestamp(millis / 1000, UTC)


def timestamp(millis: int) -> str:
    return f"{moment(millis):%Y-%m-%dT%H:%M:%SZ}"


def describe(value: Any) -> str:
    """A recorded value, for a person."""
    if type(value) is dict:
        if "low" in value:
            return f"{describe(value['low'])} to {describe(value['high'])}"
        if "sure" in value:
            return describe([*value["sure"], *(f"{item}?" for item in value["possible"])])
        return str(value.get("doubt", value))
    if type(value) is list:
        more = f", and {len(value) - 8} more" if len(value) > 8 else ""
        return f"[{', '.join(map(describe, value[:8]))}{more}]"
    if type(value) is Decimal and abs(value.adjusted()) < 100:  # a huge exponent stays one
        text = f"{value:,f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    if type(value) is int:
        return f"{value:,}"
    return "absent" if value is None else str(value).lower() if type(value) is bool else str(value)


def describe_facts(evaluated: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{path.removeprefix('context.')} = {describe(value)}" for path, value in evaluated.items()
    )
