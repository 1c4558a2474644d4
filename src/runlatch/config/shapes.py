"""Fits a tree of nodes to a msgspec type, and finds every fault where msgspec would stop at the first.

The type settles what a spelling means: `version: 1.10` is the text "1.10", `"500"` is a number where
only a number fits, one name stands for a list of one, and a key with no value takes its default.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, get_args

from msgspec import inspect as types

from runlatch.config.nodes import Node, resolve
from runlatch.core.errors import suggestion
from runlatch.core.rulebook import Duration, Per

_PATTERNS = {
    get_args(Duration)[1].pattern: "a whole number with a unit (ms, s, m, h, d or w), such as 90m",
    get_args(Per)[1].pattern: "agent, principal, tenant or argument.NAME",
}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LISTS = (types.ListType, types.VarTupleType, types.SetType, types.FrozenSetType)
_MAPPINGS = (types.StructType, types.DictType)
_EXACT: dict[type, tuple[type, ...]] = {
    dict: _MAPPINGS,
    list: (*_LISTS, types.TupleType),
    bool: (types.BoolType,),
    int: (types.IntType, types.FloatType),
    float: (types.FloatType,),
    str: (types.StrType, types.LiteralType),
    type(None): (types.NoneType,),
}
_NAMES: dict[type | tuple[type, ...], str] = {
    _MAPPINGS: "a mapping of keys to values",
    _LISTS: "a list",
    types.BoolType: "true or false",
    types.IntType: "a whole number",
    types.FloatType: "a number",
    (types.StrType, types.LiteralType): "text",
}

shape_of: Callable[[Any], types.Type] = cache(types.type_info)


def _options(shape: types.Type) -> list[types.Type]:
    if isinstance(shape, types.Metadata):
        return _options(shape.type)
    if isinstance(shape, types.UnionType):
        return [option for member in shape.types for option in _options(member)]
    return [shape]


def _shown(node: Node) -> str:
    if isinstance(node.value, dict | list):
        return "a list" if isinstance(node.value, list) else "a mapping"
    if node.written is not None:
        return f"the value of '{node.written}'"
    if "://" in node.text:  # an address can hold a password
        return "an address"
    return "empty" if node.value is None else f"'{node.text[:60]}'"


def _read_as(node: Node, shape: types.Type) -> Any:
    """A scalar's value under a type that it was not spelt for, or None."""
    if isinstance(shape, types.StrType | types.LiteralType):
        return node.text
    if isinstance(shape, types.BoolType):
        return _SWITCHES.get(node.text.lower())
    number = resolve(node.text.strip())
    if type(number) not in (int, float):
        return None
    if isinstance(shape, types.IntType):
        return int(number) if number % 1 == 0 else None
    return number if isinstance(shape, types.FloatType) else None


class Fitter:
    """`fit` returns a copy of a node without its faulty parts, or None where nothing is left."""

    def __init__(self) -> None:
        self.faults: list[tuple[int, str]] = []

    def fit(self, node: Node, shape: types.Type, name: str) -> Node | None:
        if node.failed:
            return None
        options = _options(shape)
        exact = [option for option in options if isinstance(option, _EXACT[type(node.value)])]
        if len(exact) > 1 and isinstance(exact[0], types.StructType):
            return self._tagged(node, [option for option in exact if isinstance(option, types.StructType)])
        if exact:
            return self._fit_exactly(node, exact[0], name)
        wanted = [words for kinds, words in _NAMES.items() if any(isinstance(o, kinds) for o in options)]
        if not wanted:
            return node  # Any, or a type such as datetime that msgspec reads itself
        for option in options:
            if (respelt := self._respell(node, option)) is not None:
                return self._fit_exactly(respelt, option, name)
        if "a number" in wanted and "a whole number" in wanted:
            wanted.remove("a whole number")
        return self._fault(node, f"{name} must be {' or '.join(wanted)}, not {_shown(node)}.")

    def _respell(self, node: Node, shape: types.Type) -> Node | None:
        if node.value is None:
            if isinstance(shape, _MAPPINGS + _LISTS):
                return Node({} if isinstance(shape, _MAPPINGS) else [], node.line)
            return None
        if isinstance(node.value, dict | list):
            return None
        if isinstance(shape, _LISTS):
            names = any(isinstance(o, types.StrType | types.LiteralType) for o in _options(shape.item_type))
            # "a, b" could be one name or two, so it is refused and not guessed at.
            return Node([node], node.line) if names and not re.search(r"[,;\s]", node.text) else None
        value = _read_as(node, shape)
        return None if value is None else replace(node, value=value)

    def _fit_exactly(self, node: Node, shape: types.Type, name: str) -> Node | None:
        if isinstance(shape, types.StructType):
            return self._struct(node, shape, name)
        if isinstance(shape, types.DictType):
            entries = {key: self.fit(n, shape.value_type, f"'{key}'") for key, n in node.value.items()}
            kept = {key: entry for key, entry in entries.items() if entry is not None}
            return self._sized(node, Node(kept, node.line), shape, name)
        if isinstance(shape, _LISTS):
            given = [item for item in node.value if item.value is not None or item.text]
            items = [self.fit(item, shape.item_type, f"an entry of {name}") for item in given]
            return self._sized(Node(given, node.line), Node([*filter(None, items)], node.line), shape, name)
        if isinstance(shape, types.LiteralType):
            return self._choice(node, shape.values, name)
        if isinstance(shape, types.StrType):
            return self._text(node, shape, name)
        return self._number(node, shape, name) if isinstance(shape, types.IntType | types.FloatType) else node

    def _tagged(self, node: Node, shapes: list[types.StructType]) -> Node | None:
        field = str(shapes[0].tag_field)
        by_tag = {shape.tag: shape for shape in shapes}
        if field not in node.value:
            return self._fault(node, f"'{field}' is missing. It is one of {', '.join(map(str, by_tag))}.")
        tag = self._choice(node.value[field], tuple(by_tag), f"'{field}'")
        return None if tag is None else self._struct(node, by_tag[tag.value], f"'{tag.value}'")

    def _struct(self, node: Node, shape: types.StructType, name: str) -> Node | None:
        fields = {field.encode_name: field for field in shape.fields}
        kept, meant = {}, ""
        for key, entry in node.value.items():
            field = fields.get(key)
            if key == shape.tag_field:
                kept[key] = entry
            elif field is None:
                if shape.forbid_unknown_fields:
                    meant += (hint := suggestion(key, fields))
                    self._fault(entry, f"unknown key '{key}' in {name}.{hint}")
            elif entry.value is None and not field.required:
                if entry.text and any(isinstance(o, types.AnyType) for o in _options(field.type)):
                    kept[key] = entry
            elif (fitted := self.fit(entry, field.type, f"'{key}'")) is not None:
                kept[key] = fitted
        absent = [key for key, field in fields.items() if field.required and key not in kept]
        for key in absent:
            if key not in node.value and f"'{key}'" not in meant:
                self._fault(node, f"{name} needs the key '{key}'.")
        return None if absent else Node(kept, node.line)

    def _sized(self, given: Node, kept: Node, shape: Any, name: str) -> Node | None:
        count, least = len(given.value), shape.min_length or 0
        if count < least:
            return self._fault(given, f"{name} needs {least} or more entries, and has {count}.")
        if shape.max_length is not None and count > shape.max_length:
            return self._fault(given, f"{name} has {count} entries, and the limit is {shape.max_length}.")
        return kept if len(kept.value) >= least else None

    def _choice(self, node: Node, choices: tuple[Any, ...], name: str) -> Node | None:
        if node.value in choices:
            return node
        hint = suggestion(node.text.lower(), map(str, choices))
        return self._fault(node, f"{name} cannot be {_shown(node)}.{hint}")

    def _text(self, node: Node, shape: types.StrType, name: str) -> Node | None:
        if shape.min_length and not node.value.strip():
            return self._fault(node, f"{name} is empty.")
        if shape.max_length is not None and len(node.value) > shape.max_length:
            return self._fault(node, f"{name} is longer than {shape.max_length:,} characters.")
        if shape.min_length and "\0" in node.value:
            return self._fault(node, f"{name} holds a control character.")
        if shape.pattern is None:
            return node
        if re.search(shape.pattern, node.value.strip()):
            return replace(node, value=node.value.strip())
        wanted = _PATTERNS.get(shape.pattern, f"text that fits {shape.pattern}")
        return self._fault(node, f"{name} must be {wanted}, not {_shown(node)}.")

    def _number(self, node: Node, shape: types.IntType | types.FloatType, name: str) -> Node | None:
        if not math.isfinite(node.value):
            return self._fault(node, f"{name} must be a finite number, not {_shown(node)}.")
        if shape.ge is not None and node.value < shape.ge:
            return self._fault(node, f"{name} must be at least {shape.ge}, not {_shown(node)}.")
        if shape.le is not None and node.value > shape.le:
            return self._fault(node, f"{name} must be at most {shape.le:,}, not {_shown(node)}.")
        return node

    def _fault(self, node: Node, cause: str) -> Node | None:
        self.faults.append((node.line, cause))
        return None
