"""The projection boundary: the declared values of a call, and nothing else, leave its arguments."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from runlatch.core.ledger import Evidence, Impact
from runlatch.core.operators import alike, pattern
from runlatch.core.registry import PLACEHOLDER, Declared
from runlatch.core.rulebook import Condition, LedgerSpec, NamedFact
from runlatch.core.secrets import holds_secret
from runlatch.core.shell import simple_commands
from runlatch.core.tally import MAX_LIST, ZERO
from runlatch.core.values import (
    EXACT,
    MAX_DIGITS,
    NUMBER_TYPES,
    Unreadable,
    canonical,
    dig,
    exact,
    is_identifier,
    reach,
    texts,
)

_DECIMAL_TEXT = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?").fullmatch
_WHOLE_LIMIT = 10**MAX_DIGITS


class Invalid(Exception):
    """An argument cannot be counted. The text names the argument, never its value."""


def _fits(fact: NamedFact, holder: Any) -> bool:
    """Whether a value's neighbours meet `where`. Another spelling or a missing field must not hide it."""
    for name, wanted in fact.where.items():
        found = dig(holder, tuple(name.split(".")))
        if found is None or type(found) in (dict, list):
            raise Invalid(f"'{name}', beside '{fact.path}', is absent or is not a single value")
        if texts(found)[0].strip().casefold() != texts(wanted)[0].casefold() and not alike(found, wanted):
            return False
    return True


def select(arguments: dict[str, Any], fact: NamedFact) -> list[Any]:
    """The values at a fact's path. None stands for one that is absent."""
    if not fact.where and fact.path in arguments:
        return [arguments[fact.path]]
    found: list[tuple[Any, Any]] = [(None, arguments)]
    for step in fact.path.split("."):
        name = step.removesuffix("[]")
        found = [(holder, dig(holder, (name,))) for _, holder in found]
        if name != step:
            if any(items is not None and type(items) is not list for _, items in found):
                raise Invalid(f"'{name}' must be a list")
            absent = [] if fact.where else [None]  # no item of an absent list fits `where`
            found = [
                (holder, item) for holder, items in found for item in (absent if items is None else items)
            ]
    return [value for holder, value in found if holder is None or _fits(fact, holder)]


def _number(tool: Declared, name: str, value: Any) -> Decimal:
    if type(value) is str:
        if name not in tool.spec.decimal_strings:
            raise Invalid(f"'{name}' must be a number, and it is text. Pass it without quotes")
        if not _DECIMAL_TEXT(value):
            raise Invalid(f"'{name}' must be written as digits with an optional decimal point")
        value = exact(Decimal(value))
    if type(value) not in NUMBER_TYPES:
        raise Invalid(f"'{name}' must be a finite number{', and it is absent' if value is None else ''}")
    number = Decimal(value)
    if number.copy_abs() >= _WHOLE_LIMIT or (
        type(value) is not int and int(number.as_tuple().exponent) < -MAX_DIGITS
    ):
        raise Invalid(f"'{name}' has more than {MAX_DIGITS} digits on one side of its point")
    if number < 0 and name not in tool.spec.signed:
        raise Invalid(f"'{name}' must not be negative")
    return number


def numbers_of(tool: Declared, arguments: dict[str, Any]) -> dict[str, Decimal]:
    numbers: dict[str, Decimal] = {}
    for name, fact in tool.numbers.items():
        for value in select(arguments, fact):
            if value is not None or name not in tool.spec.optional:
                numbers[name] = EXACT.add(numbers.get(name, ZERO), _number(tool, name, value))
    return numbers


def identifier(value: Any) -> str | None:
    text = str(value) if type(value) is int and abs(value) < _WHOLE_LIMIT else value
    return text if type(text) is str and is_identifier(text) and not holds_secret(text) else None


def values_of(
    tool: Declared, arguments: dict[str, Any], read_lists: set[tuple[str, str]]
) -> dict[str, tuple[str, ...]]:
    lists = {}
    for name, fact in tool.lists.items():
        found = [
            item for each in select(arguments, fact) for item in (each if type(each) is list else [each])
        ]
        kept = {identifier(item): None for item in found if item is not None}
        if None in kept and (tool.key, name) in read_lists:  # leaving it out would hide it from a rule
            raise Invalid(f"'{name}' must be an identifier: up to 128 letters, digits and _.:@/+=#-")
        if values := tuple(value for value in kept if value is not None)[: MAX_LIST + 1]:
            lists[name] = values
    return lists


@lru_cache(maxsize=4)
def _commands(line: str) -> list[str]:
    return list(dict.fromkeys(map(" ".join, simple_commands(line))))


def holds(condition: Condition, arguments: dict[str, Any]) -> list[bool]:
    """The condition's answer for each text in its argument."""
    found = texts(reach(arguments, condition.argument))
    if condition.shell:
        try:
            found = [command for line in found for command in _commands(line)]
        except Unreadable as error:
            raise Invalid(f"'{condition.argument}' cannot be read: {error}") from None
    return [
        pattern(condition.matches)(text) is not None
        and (condition.unless is None or pattern(condition.unless)(text) is None)
        for text in found
    ]


def labels_of(tool: Declared, arguments: dict[str, Any]) -> tuple[str, ...]:
    return tuple(
        {
            label if isinstance(label, str) else label.label: None
            for label in tool.spec.labels
            if isinstance(label, str) or any(holds(label, arguments))
        }
    )


def is_trusted(tool: Declared, arguments: dict[str, Any]) -> bool:
    trusted = tool.spec.trusted
    if isinstance(trusted, bool):
        return trusted
    return is_whole(reach(arguments, trusted.argument)) and all(holds(trusted, arguments) or [False])


def is_whole(value: Any) -> bool:
    """Whether a path gave a value, and one for each item of any list on its way."""
    return bool(value) and None not in value if type(value) is list else value is not None


def _filled(template: str | None, arguments: dict[str, Any]) -> str | None:
    """The template with its arguments in place, or None where one could reach outside its place."""
    if template is None:
        return None
    values = {
        name: identifier(dig(arguments, tuple(name.split(".")))) for name in PLACEHOLDER.findall(template)
    }
    if any(value is None or ".." in value for value in values.values()):
        return None
    return PLACEHOLDER.sub(lambda found: values[found[1]] or "", template)


def _size(tool: Declared, name: str | None, arguments: dict[str, Any]) -> Decimal | None:
    if name is None:
        return None
    value = dig(arguments, tuple(name.split(".")))
    return Decimal(len(value)) if type(value) is list else _number(tool, name, value).copy_abs()


def impact_of(tool: Declared, ledger: LedgerSpec, arguments: dict[str, Any]) -> Impact:
    changes = _size(tool, ledger.changes, arguments)
    return Impact(
        resource=_filled(ledger.resource, arguments),
        max_changes=ledger.max_changes,
        changes=Decimal(1) if changes is None and tool.spec.effect == "write" else changes,
        max_records=ledger.max_records,
        records=_size(tool, ledger.records, arguments),
        reversible=ledger.reversible,
        rollback_owner=ledger.rollback_owner,
    )


def evidence_of(ledger: LedgerSpec, arguments: dict[str, Any], can_look_up: bool) -> Evidence:
    if ledger.evidence is None:
        return Evidence()
    method = ledger.evidence.method if can_look_up else None
    return Evidence(method=method, location=_filled(ledger.evidence.location, arguments))


def receipt_of(tool: Declared, result: Any) -> dict[str, Any]:
    found = {name: dig(result, tuple(name.split("."))) for name in tool.spec.receipt}
    return {
        name: value
        for name, value in found.items()
        if identifier(value) or type(value) is bool or (type(value) is Decimal and len(canonical(value)) < 64)
    }
