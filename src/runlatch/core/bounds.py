"""Values that depend on how unconfirmed calls turn out, and arithmetic on them."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from msgspec import Struct

from runlatch.core.values import EXACT, NUMBER_TYPES, Number


class RuleError(Exception):
    """A rule cannot be evaluated, and so it blocks. The text never holds a value."""


class Doubt(Enum):
    MAYBE = "maybe"  # true for some outcomes, false for others
    OVERFLOW = "overflow"  # a list that passed its cap


MAYBE, OVERFLOW = Doubt.MAYBE, Doubt.OVERFLOW
Truth = bool | Doubt


class Span(Struct, frozen=True):
    """A number somewhere from `low` to `high`."""

    low: Any
    high: Any


class Roster(Struct, frozen=True):
    """A list in which each item comes with whether it is surely there."""

    entries: list[tuple[Any, bool]]


def span(low: Number, high: Number) -> Number | Span:
    return low if low == high else Span(low, high)


def roster(entries: list[tuple[Any, bool]]) -> list[Any] | Roster:
    return [item for item, _ in entries] if all(sure for _, sure in entries) else Roster(entries)


def entries_of(value: Any) -> list[tuple[Any, bool]]:
    if type(value) is Roster:
        return value.entries
    if type(value) is list:
        return [(item, True) for item in value]
    if value is None:
        return []
    raise RuleError("it needs a list, and a value is not one")


def ends(value: Any) -> tuple[Number, Number]:
    """The least and the most that a number can be."""
    kind = type(value)
    if kind in NUMBER_TYPES:
        return value, value
    if kind is Span:
        return value.low, value.high
    raise RuleError("it needs a number, and a value is absent or is no number")


def certain(value: Any) -> Any:
    if type(value) in (Span, Roster, Doubt):
        raise RuleError("its answer cannot be bounded while calls are unconfirmed")
    return value


def truth(value: Any) -> Truth:
    kind = type(value)
    if kind is bool or value is MAYBE:
        return value  # type: ignore[no-any-return]
    if kind is Span:
        return MAYBE if value.low <= 0 <= value.high else True
    if kind is Roster:
        return any(sure for _, sure in value.entries) or MAYBE
    if kind is str and value.lower() == "false":  # a tool takes it as false only if its framework coerces
        return MAYBE
    return kind is dict or bool(value)


def negated(value: Truth) -> Truth:
    return MAYBE if value is MAYBE else not value


def either(one: Any, other: Any) -> Any:
    """A value that covers both."""
    if type(one) is type(other) and one == other:
        return one
    if all(type(value) is bool or value is MAYBE for value in (one, other)):
        return MAYBE
    if all(type(value) in (*NUMBER_TYPES, Span) for value in (one, other)):
        corners = (*ends(one), *ends(other))
        return span(min(corners), max(corners))
    return certain(MAYBE)


def below(left: Any, right: Any) -> Truth:
    (left_low, left_high), (right_low, right_high) = ends(left), ends(right)
    return left_high < right_low or (left_low < right_high and MAYBE)


def across(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Lifts an operation whose extremes lie at the corners."""

    def lifted(left: Any, right: Any) -> Any:
        corners = [operation(one, other) for one in ends(left) for other in ends(right)]
        return span(min(corners), max(corners))

    return lifted


def divide(left: Any, right: Any) -> Any:
    if truth(right) is not True:
        raise RuleError("it divides by a number that may be zero")
    return across(EXACT.divide)(left, right)


def shown(value: Any) -> Any:
    """The value as a record holds it."""
    kind = type(value)
    if kind is Span:
        return {"low": value.low, "high": value.high}
    if kind is Roster:
        return {
            "sure": [item for item, sure in value.entries if sure],
            "possible": [item for item, sure in value.entries if not sure],
        }
    return {"doubt": value.value} if kind is Doubt else value


def recalled(value: Any) -> Any:
    """The inverse of `shown`."""
    if type(value) is not dict:
        return value
    if "low" in value:
        return Span(value["low"], value["high"])
    if "sure" in value:
        return Roster(sorted([(item, key == "sure") for key in ("sure", "possible") for item in value[key]]))
    return Doubt(value["doubt"]) if "doubt" in value else value


def within(value: Any, bounds: Any) -> bool:
    """Whether a shown value is one that the shown bounds allowed for."""
    if value == bounds:
        return True
    value, bounds = recalled(value), recalled(bounds)
    if type(bounds) is Span:
        low, high = ends(value)
        return bool(bounds.low <= low and high <= bounds.high)
    if type(bounds) is Roster and value is not OVERFLOW:
        return {item for item, _ in entries_of(value)} <= {item for item, _ in bounds.entries}
    return bounds is MAYBE
