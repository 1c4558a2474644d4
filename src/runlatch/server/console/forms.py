"""Reads what a person typed into a message for the engine."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any, TypeVar

import msgspec

from runlatch.core.errors import InputError

T = TypeVar("T")

DAY = 86_400_000
PAGE = 50

_FAULT = re.compile(r"(.*) - at `\$\.(\w+)`")


def message(kind: type[T], typed: Mapping[str, str], *names: str, **fixed: Any) -> T:
    """A message from the named fields of a form or an address. An empty field is left out."""
    fields: dict[str, Any] = {name: typed.get(name, "").replace("\r\n", "\n") for name in names}
    fields = {name: value for name, value in fields.items() if value.strip()} | fixed
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        found = _FAULT.fullmatch(str(error))
        cause = f"The field “{found[2]}” does not fit. {found[1]}" if found else str(error)
        raise InputError(f"{cause}.") from None


def trimmed(typed: Mapping[str, str]) -> dict[str, str]:
    """For filters, into which people paste."""
    return {name: value.strip() for name, value in typed.items()}


def period(typed: Mapping[str, str]) -> dict[str, int]:
    """`since` and `until`, from the days `from` and `to`. Both days are included, and are UTC."""
    bounds = {}
    for field, name, past in (("from", "since", 0), ("to", "until", DAY)):
        if text := typed.get(field, "").strip():
            try:
                day = date.fromisoformat(text)
            except ValueError:
                raise InputError(f"The field “{field}” takes a date, such as 2027-01-31.") from None
            bounds[name] = max(
                int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()) * 1000 + past, 0
            )
    if bounds.get("until", 2**62) <= bounds.get("since", 0):
        raise InputError("The period ends before it starts.")
    return bounds
