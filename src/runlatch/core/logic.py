"""Compiles JSON Logic to closures that compute on exact decimals and on bounds.

A general evaluator cannot serve: each comparison has to take the stricter of a fact's two bounds,
and money cannot pass through binary floats.
"""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from runlatch.core.bounds import MAYBE, OVERFLOW, RuleError, either, entries_of, negated, roster, truth
from runlatch.core.errors import suggestion
from runlatch.core.operators import MANY, OPERATORS, all_of, any_of, pattern
from runlatch.core.values import MAX_DEPTH, NUMBER_TYPES, dig, plain

Node = Callable[[Any, Any], Any]  # (the data, the item of the nearest list operator)
Resolver = Callable[[str], Node]

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ARITY = {name: (fewest, most) for name, (_, fewest, most) in OPERATORS.items()} | {
    "var": (0, 2),
    "missing": (0, MANY),
    "missing_some": (2, 2),
    "if": (0, MANY),
    "?:": (3, 3),
    "and": (1, MANY),
    "or": (1, MANY),
    "reduce": (2, 3),
    **dict.fromkeys(("map", "filter", "some", "all", "none"), (2, 2)),
}


def split(expression: Any) -> tuple[str, list[Any]]:
    """An expression's operator and operands. A literal has the operator ""."""
    if type(expression) is not dict or len(expression) != 1:
        return "", []
    [(name, operands)] = expression.items()
    return name, operands if type(operands) is list else [operands]


def _steps(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")) if path else ()


def nested(path: str) -> Node:
    """Reads a path in nested data, as standard JSON Logic does."""
    steps = _steps(path)
    return lambda data, _: dig(data, steps)


def flat(path: str) -> Node:
    """Reads a path in a dict that has each whole path as a key."""

    def read(data: Any, _: Any) -> Any:
        value = data[path]
        if value is OVERFLOW:
            raise RuleError("it reads a list that passed its cap")
        return value

    return read


class Compiler:
    """Compiles expressions, and notes in `paths` what they read outside list items."""

    def __init__(self, resolve: Resolver) -> None:
        self._resolve = resolve
        self.paths: dict[str, None] = {}

    def compile(self, expression: Any, in_item: bool = False, depth: int = 0) -> Node:
        if depth > MAX_DEPTH:
            raise RuleError(f"it is nested more than {MAX_DEPTH} deep")
        if type(expression) is list:
            items = [self.compile(item, in_item, depth + 1) for item in expression]
            return lambda data, item: [node(data, item) for node in items]
        if type(expression) is not dict or not expression:
            value = plain(expression)
            return lambda _data, _item: value
        name, operands = split(expression)
        _check_operator(name, operands)
        if name == "var":
            default = [self.compile(operand, in_item, depth + 1) for operand in operands[1:]]
            return _with_default(self._path(operands[0] if operands else "", in_item), *default)
        if name == "missing":
            return self._missing(operands[0] if operands and type(operands[0]) is list else operands, in_item)
        if name == "missing_some":
            return self._missing(operands[1], in_item, enough=operands[0])
        per_item = name in _LIST_OPERATORS
        nodes = [
            self.compile(operand, in_item or (per_item and index == 1), depth + 1)
            for index, operand in enumerate(operands)
        ]
        if per_item:
            return _over_list(_LIST_OPERATORS[name], *nodes)
        if name in ("if", "?:"):
            return _choice(nodes)
        if name in ("and", "or"):
            return _connective(nodes, decisive=name == "or")
        if name in ORDERINGS and len(operands) == 2 and type(operands[1]) in (int, float, Decimal):
            return _against(name, nodes[0], plain(operands[1]))
        return _applied(name, nodes)

    def _path(self, path: Any, in_item: bool) -> Node:
        if path is not None and type(path) not in (str, int):
            raise RuleError("a path is computed; write it out, so that it can be checked")
        text = "" if path is None else str(path)
        if in_item and not text.startswith("context."):
            steps = _steps(text)
            return lambda _, item: dig(item, steps)
        self.paths[text] = None
        return self._resolve(text)

    def _missing(self, paths: Any, in_item: bool, enough: Any = None) -> Node:
        if type(paths) is not list or type(enough) not in (int, type(None)):
            raise RuleError("`missing_some` takes a count and a list of paths, both written out")
        readers = [(path, self._path(path, in_item)) for path in paths]

        def missing(data: Any, item: Any) -> list[Any]:
            absent = [path for path, read in readers if read(data, item) in (None, "")]
            return [] if enough is not None and len(readers) - len(absent) >= enough else absent

        return missing


def _check_operator(name: str, operands: list[Any]) -> None:
    if not name:
        raise RuleError("an expression has exactly one operator; join several with `and` or `or`")
    if name == "now":
        raise RuleError("a rule cannot read the clock; use a window or a sequence's `within`")
    if name not in ARITY:
        raise RuleError(f"there is no operator '{name}'.{suggestion(name, ARITY)}")
    fewest, most = ARITY[name]
    if not fewest <= len(operands) <= most:
        raise RuleError(f"'{name}' cannot take {len(operands)} operand(s)")
    if name in ORDERINGS and any(type(operand) in (str, bool, list, type(None)) for operand in operands):
        raise RuleError(f"'{name}' compares numbers; write the number without quotes")
    if name == "matches":
        if type(operands[1]) is not str:
            raise RuleError("the pattern of `matches` must be written out")
        pattern(operands[1])


def _with_default(read: Node, default: Node | None = None) -> Node:
    if default is None:
        return read
    return lambda data, item: default(data, item) if (value := read(data, item)) is None else value


def _applied(name: str, nodes: list[Node]) -> Node:
    function = OPERATORS[name][0]
    if len(nodes) != 2:
        return lambda data, item: function(*[node(data, item) for node in nodes])
    first, second = nodes
    return lambda data, item: function(first(data, item), second(data, item))


def _against(name: str, read: Node, bound: Any) -> Node:
    """A comparison with a threshold, which most tests are."""
    compare, general, is_finite = ORDERINGS[name], OPERATORS[name][0], type(bound) in NUMBER_TYPES

    def ordered(data: Any, item: Any) -> Any:
        value = read(data, item)
        return compare(value, bound) if is_finite and type(value) in NUMBER_TYPES else general(value, bound)

    return ordered


def _connective(nodes: list[Node], decisive: bool) -> Node:
    """`and` or `or`: the first operand whose truth is `decisive`, or else the last."""

    def connect(data: Any, item: Any) -> Any:
        doubtful = []
        for node in nodes:
            value = node(data, item)
            found = value if type(value) is bool else truth(value)
            if found is decisive:
                break
            if found is MAYBE:
                doubtful.append(decisive if value is MAYBE else value)
        for earlier in doubtful:
            value = _one_of(earlier, value)
        return value

    return connect


def _one_of(one: Any, other: Any) -> Any:
    """Covers two values of which the rule may use only the truth, as in `and` of a count and a test."""
    try:
        return either(one, other)
    except RuleError:
        return MAYBE


def _choice(nodes: list[Node]) -> Node:
    def choose(data: Any, item: Any, start: int = 0) -> Any:
        for index in range(start, len(nodes) - 1, 2):
            found = truth(nodes[index](data, item))
            if found is MAYBE:
                return _one_of(nodes[index + 1](data, item), choose(data, item, index + 2))
            if found:
                return nodes[index + 1](data, item)
        return nodes[-1](data, item) if len(nodes) % 2 else None

    return choose


Entries = list[tuple[Any, bool]]
Step = Callable[[Any], Any]


def _over_list(function: Callable[..., Any], items: Node, step: Node, *start: Node) -> Node:
    return lambda data, item: function(
        entries_of(items(data, item)), lambda inner: step(data, inner), *[node(data, item) for node in start]
    )


def _filter(entries: Entries, step: Step) -> Any:
    tested = [(item, sure, truth(step(item))) for item, sure in entries]
    return roster([(item, sure and found is True) for item, sure, found in tested if found])


def _some(entries: Entries, step: Step) -> Any:
    return any_of([all_of((sure or MAYBE, truth(step(item)))) for item, sure in entries])


def _all(entries: Entries, step: Step) -> Any:
    return all_of((truth(roster(entries)), negated(_some(entries, lambda item: negated(truth(step(item)))))))


def _reduce(entries: Entries, step: Step, total: Any = None) -> Any:
    for item, sure in entries:
        stepped = step({"current": item, "accumulator": total})
        total = stepped if sure else either(total, stepped)
    return total


_LIST_OPERATORS: dict[str, Callable[..., Any]] = {
    "map": lambda entries, step: roster([(step(item), sure) for item, sure in entries]),
    "filter": _filter,
    "some": _some,
    "all": _all,
    "none": lambda entries, step: negated(_some(entries, step)),
    "reduce": _reduce,
}
