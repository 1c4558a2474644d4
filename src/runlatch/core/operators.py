"""The JSON Logic operators that are plain functions of their operands."""

from collections.abc import Callable, Iterable
from decimal import Decimal, InvalidOperation
from functools import cache, reduce
from typing import Any

from runlatch.core.bounds import (
    MAYBE,
    Roster,
    RuleError,
    Span,
    Truth,
    across,
    below,
    certain,
    divide,
    ends,
    entries_of,
    negated,
    roster,
    span,
    truth,
)
from runlatch.core.values import EXACT, NUMBER_TYPES, canonical, keys_in, texts

# The words that frameworks take for a boolean.
_SWITCHES = dict.fromkeys(("true", "t", "yes", "y", "on"), 1) | dict.fromkeys(
    ("false", "f", "no", "n", "off"), 0
)


def any_of(truths: Iterable[Truth]) -> Truth:
    found = set(truths)
    return True in found or (MAYBE in found and MAYBE)


def all_of(truths: Iterable[Truth]) -> Truth:
    return negated(any_of(map(negated, truths)))


def _agreed(truths: Iterable[Truth]) -> Truth:
    """One answer for several values. Where they differ it is MAYBE, which is strict under `not` too."""
    found = set(truths) or {False}
    return found.pop() if len(found) == 1 else MAYBE


def same(left: Any, right: Any) -> Truth:
    if type(left) is str:
        return bool(left == right)
    kinds = {type(left), type(right)}
    if left is MAYBE or right is MAYBE or Roster in kinds:
        return MAYBE
    if Span in kinds:
        if not kinds <= {Span, *NUMBER_TYPES}:
            return False
        return below(left, right) is not True and below(right, left) is not True and MAYBE
    return (len(kinds) == 1 or bool not in kinds) and left == right


def _as_number(value: Any) -> Any:
    if type(value) is bool:
        return int(value)
    if type(value) is str:
        try:
            number = Decimal(value)
        except InvalidOperation:
            return value
        return number if number.is_finite() else value
    return value


def alike(left: Any, right: Any) -> Truth:
    """Loose equality. "500" is 500 and "true" is true, as they will be to a tool whose framework coerces."""
    if type(left) is type(right):
        return same(left, right)
    if (type(left) is list) != (type(right) is list) and left is not None and right is not None:
        items, single = (left, right) if type(left) is list else (right, left)
        if type(single) is not Roster:
            return _agreed(alike(item, single) for item in items)
    if {type(left), type(right)} == {bool, str}:
        left, right = (_SWITCHES.get(str(each).strip().lower(), each) for each in (left, right))
    return same(_as_number(left), _as_number(right))


def contains(needle: Any, haystack: Any) -> Truth:
    if type(needle) is list:
        return _agreed(contains(item, haystack) for item in needle)
    if type(haystack) is str:
        return type(certain(needle)) is str and needle in haystack
    if type(haystack) is dict:
        return any_of(contains(needle, text) for text in (*haystack, *texts(haystack)))
    return any_of(
        found if sure or not found else MAYBE
        for item, sure in entries_of(haystack)
        for found in [alike(needle, item)]
    )


@cache
def pattern(source: str) -> Callable[[str], Any]:
    """The search function of an RE2 pattern, which takes linear time on any text."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(source, options).search  # type: ignore[no-any-return]
    except re2.error as error:
        raise RuleError(f"the pattern {source!r} is not valid RE2: {error.args[0].decode()}") from None


def matches(value: Any, source: str) -> Truth:
    search = pattern(source)
    if type(value) is Roster:
        return any(search(item) for item, _ in value.entries) and MAYBE
    found = _agreed(search(text) is not None for text in texts(certain(value)))
    # A key may be data, so one that matches counts. One that does not is no disagreement.
    return found or (type(value) is not str and any(map(search, keys_in(value))) and MAYBE)


def _chain(compare: Callable[[Any, Any], Truth]) -> Callable[..., Truth]:
    def between(first: Any, second: Any, *third: Any) -> Truth:
        result = compare(first, second)
        return all_of((result, compare(second, third[0]))) if third else result

    return between


def _fold(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda first, *rest: reduce(across(operation), rest, span(*ends(first)))


def _subtract(first: Any, *second: Any) -> Any:
    return across(EXACT.subtract)(*((first, second[0]) if second else (0, first)))


def _text(value: Any) -> str:
    return "" if certain(value) is None else value if type(value) is str else canonical(value).decode()


def _substring(value: Any, start: Any, *count: Any) -> str:
    rest = _text(value)[int(ends(certain(start))[0]) :]
    return rest[: int(ends(certain(count[0]))[0])] if count else rest


def _merge(*values: Any) -> Any:
    lists = (entries_of(value) if type(value) in (list, Roster) else [(value, True)] for value in values)
    return roster([entry for entries in lists for entry in entries])


def _length(value: Any) -> Any:
    if type(value) in (str, dict):
        return len(value)
    entries = entries_of(value)
    return span(sum(sure for _, sure in entries), len(entries))


def _remainder(left: Any, right: Any) -> Any:
    return across(EXACT.remainder)(certain(left), certain(right))


MANY = 10_000

# name: (function, fewest operands, most operands)
OPERATORS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "==": (alike, 2, 2),
    "!=": (lambda left, right: negated(alike(left, right)), 2, 2),
    "===": (same, 2, 2),
    "!==": (lambda left, right: negated(same(left, right)), 2, 2),
    "<": (_chain(below), 2, 3),
    "<=": (_chain(lambda left, right: negated(below(right, left))), 2, 3),
    ">": (lambda left, right: below(right, left), 2, 2),
    ">=": (lambda left, right: negated(below(left, right)), 2, 2),
    "!": (lambda value: negated(truth(value)), 1, 1),
    "!!": (truth, 1, 1),
    "+": (_fold(EXACT.add), 1, MANY),
    "*": (_fold(EXACT.multiply), 1, MANY),
    "-": (_subtract, 1, 2),
    "/": (divide, 2, 2),
    "%": (_remainder, 2, 2),
    "min": (_fold(min), 1, MANY),
    "max": (_fold(max), 1, MANY),
    "in": (contains, 2, 2),
    "cat": (lambda *values: "".join(map(_text, values)), 0, MANY),
    "substr": (_substring, 2, 3),
    "merge": (_merge, 0, MANY),
    "length": (_length, 1, 1),
    "matches": (matches, 2, 2),
}
