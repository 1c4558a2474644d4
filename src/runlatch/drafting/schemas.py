"""Reads tool schemas in the shapes of OpenAI, Anthropic and MCP."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from runlatch.core.errors import InputError

MAX_BYTES = 64 << 20

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")
_MAX_DEPTH = 12
_MAX_REFERENCES = 256


class ToolSchema(Struct, frozen=True):
    """A tool as its maker describes it. `arguments` maps each name to its JSON Schema."""

    name: str
    arguments: dict[str, Any] = {}
    description: str = ""
    annotations: dict[str, Any] = {}
    required: tuple[str, ...] = ()


class NotSchemas(InputError):
    """The file is readable, but is something other than a list of tools."""


def read_schemas(path: str | Path) -> list[ToolSchema]:
    """Reads a JSON file that holds a tool, a list of tools, or a reply to `tools/list`."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise NotSchemas(f"{path}: is larger than {MAX_BYTES >> 20} MiB.")
        document = json.loads(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise NotSchemas(f"{path}:{error.lineno}: is not JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: is nested too deeply, or holds too long a number.") from None
    for wrapper in ("result", "tools", "functions"):
        if isinstance(document, dict) and not {"messages", "input", "output"} & document.keys():
            document = document.get(wrapper, document)
    entries = document if isinstance(document, list) else [document]
    if entries and not any(map(_is_tool, entries)):
        raise NotSchemas(f"{path}: holds no tool schemas in the shape of OpenAI, Anthropic or MCP.")
    return schemas_of(entries, str(path))


def schemas_of(entries: Iterable[Any], place: str = "the tool list") -> list[ToolSchema]:
    """Leaves out a provider's built-in tools, which have a type and no name."""
    schemas = []
    for number, entry in enumerate(entries, 1):
        tool = _mapping(_mapping(entry).get("function", entry))
        name = tool.get("name")
        if name is None and tool.get("type", "function") != "function":
            continue
        if not isinstance(name, str) or not name:
            raise InputError(f"{place}: tool {number} has no name.")
        schema: Any = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key) is not None), {})
        if not isinstance(schema, Mapping):
            raise InputError(f"{place}: the schema of tool {number} is not a JSON object.")
        schema = _mapping(_inlined(schema, schema, [_MAX_REFERENCES], 0))
        required = schema.get("required")
        schemas.append(
            ToolSchema(
                name=name,
                arguments=_mapping(schema.get("properties")),
                description=text if isinstance(text := tool.get("description"), str) else "",
                annotations=_mapping(tool.get("annotations")),
                required=tuple(map(str, required)) if isinstance(required, list) else (),
            )
        )
    return schemas


def _mapping(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {}


def _is_tool(entry: Any) -> bool:
    tool = _mapping(_mapping(entry).get("function", entry))
    return "name" in tool and any(key in tool for key in (*_SCHEMA_KEYS, "description"))


def _inlined(part: Any, root: Mapping[str, Any], allowance: list[int], depth: int) -> Any:
    """Follows local `$ref`s, within bounds that a schema which refers to itself cannot pass."""
    if not isinstance(part, Mapping | list):
        return part
    if depth > _MAX_DEPTH:
        return {}
    if isinstance(part, list):
        return [_inlined(each, root, allowance, depth + 1) for each in part]
    if isinstance(reference := part.get("$ref"), str) and reference.startswith("#/") and allowance[0] > 0:
        allowance[0] -= 1
        target: Any = root
        for step in reference.split("/")[1:]:
            target = _mapping(target).get(step)
        return _inlined(_mapping(target), root, allowance, depth + 1)
    return {
        key: _inlined(each, root, allowance, depth + 1)
        for key, each in part.items()
        if depth or key not in ("$defs", "definitions")
    }
