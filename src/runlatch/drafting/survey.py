"""Learns what tools there are from their schemas and their calls."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from runlatch.core.errors import InputError
from runlatch.core.provenance.spelling import addresses, utf8, words_of
from runlatch.core.rulebook import Policy, Rulebook, Tool
from runlatch.core.values import content_hash
from runlatch.drafting.rules import draft_rules
from runlatch.drafting.schemas import ToolSchema, schemas_of
from runlatch.drafting.tools import MAX_DEPTH, draft_tool
from runlatch.drafting.vocabulary import PROSE

MAX_TOOLS = 5000
MAX_ARGUMENTS = 128  # in one tool's schema, as learnt from calls

_LIST_SAMPLE = 8


class Survey:
    """Keeps one schema for each tool, so its size does not depend on the number of runs."""

    def __init__(self) -> None:
        self.runs = 0
        self._described: dict[str, ToolSchema] = {}
        self._called: dict[str, _Shape] = {}

    def see_schema(self, schema: ToolSchema | Mapping[str, Any]) -> None:
        for each in [schema] if isinstance(schema, ToolSchema) else schemas_of([schema]):
            if earlier := self._described.get(each.name):
                arguments, hints = (
                    earlier.arguments | each.arguments,
                    _stricter(earlier.annotations, each.annotations),
                )
                each = replace(each, arguments=arguments, annotations=hints)
            self._make_room(each.name)
            self._described[each.name] = each

    def see_call(self, name: str, arguments: Mapping[str, Any] | None) -> None:
        if name not in self._called:
            self._make_room(name)
            self._called[name] = _Shape()
        self._called[name].learn(arguments or {})

    def end_run(self) -> None:
        self.runs += 1

    def _make_room(self, name: str) -> None:
        for seen in (self._described, self._called):
            if name not in seen and len(seen) >= MAX_TOOLS:
                raise InputError(
                    f"There are more than {MAX_TOOLS:,} different tools, which is too many to draft."
                )

    def schemas(self) -> list[ToolSchema]:
        """Every tool by name. What its maker says of an argument outranks what its calls suggest."""
        schemas = []
        for name in sorted(self._described.keys() | self._called.keys()):
            schema = self._described.get(name, ToolSchema(name))
            learnt = self._called[name].schema.get("properties", {}) if name in self._called else {}
            schemas.append(replace(schema, arguments=schema.arguments | learnt | schema.arguments))
        return schemas

    def tools(self) -> dict[str, Tool]:
        return {
            each.name: draft_tool(
                each.name, each.arguments, description=each.description, annotations=each.annotations
            )
            for each in self.schemas()
        }

    def rulebook(self) -> Rulebook:
        """The draft, for judging recorded runs.

        A recording does not say whether a failed write took effect, so every write may be repeated.
        """
        tools = {name: replace(tool, retry="safe") for name, tool in self.tools().items()}
        rules = tuple(rule.rule() for rule in draft_rules(tools))
        policy = Policy(id="draft", version="draft", hash=content_hash(rules), rules=rules)
        return Rulebook(tools=tools, policies=(policy,) if rules else ())


def _stricter(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """One declaration covers two servers' tools of the same name, so the stricter hints hold."""
    strict = {"readOnlyHint": False, "idempotentHint": False, "destructiveHint": True}
    return one | other | {hint: value for hint, value in strict.items() if one.get(hint) is value}


class _Shape:
    """A JSON Schema that grows to fit the arguments that it is shown."""

    def __init__(self) -> None:
        self.schema: dict[str, Any] = {}
        self._size = 0

    def learn(self, arguments: Mapping[str, Any]) -> None:
        self._fit(self.schema, "", arguments, 0)

    def _fit(self, schema: dict[str, Any], name: str, value: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            return
        if isinstance(value, Mapping):
            properties = schema.setdefault("properties", {})
            for key, part in value.items():
                if key not in properties and self._size < MAX_ARGUMENTS and 0 < len(key) <= 64:
                    self._size += 1
                    properties[key] = {}
                if key in properties:
                    self._fit(properties[key], key, part, depth + 1)
        elif isinstance(value, list):
            for part in value[:_LIST_SAMPLE]:
                self._fit(schema.setdefault("items", {}), name, part, depth + 1)
        elif value is not None:
            kind = "boolean" if isinstance(value, bool) else "string" if isinstance(value, str) else "number"
            schema["type"] = kind if schema.get("type", kind) == kind else "string"
            if kind == "string" and "format" not in schema and (found := _format_of(name, value)):
                schema["format"] = found


def _format_of(name: str, value: str) -> str | None:
    """Whether a value is a link or a mail address, in an argument that is not meant for prose."""
    if len(value) > 2048 or not ("@" in value or value.startswith(("http://", "https://"))):
        return None
    if addresses(utf8(value)) != [utf8(value)] or PROSE & {*words_of(name)}:
        return None
    return "uri" if "://" in value else "email"
