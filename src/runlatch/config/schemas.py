"""The published JSON Schemas. `python -m runlatch.config.schemas FOLDER` writes them."""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec

from runlatch.config.policies import PolicyVersion
from runlatch.config.source import ConfigFile

_NUMBERS_AND_SWITCHES = ("integer", "number", "boolean")
_VARIABLE = {"type": "string", "pattern": r"\$\{.+\}"}


def _with_variables(schema: Any) -> Any:
    """Lets `${NAME}` stand wherever a scalar of a narrower kind does."""
    if isinstance(schema, list):
        return [_with_variables(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") in _NUMBERS_AND_SWITCHES or "pattern" in schema or len(schema.get("enum", ())) > 1:
        return {"anyOf": [schema, _VARIABLE]}
    return {key: value if key == "default" else _with_variables(value) for key, value in schema.items()}


def schemas() -> dict[str, str]:
    """Each file's name and text."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    built = {
        "runlatch.schema.json": _with_variables(msgspec.json.schema(ConfigFile)),
        "policy-version.schema.json": msgspec.json.schema(PolicyVersion),
    }
    return {name: json.dumps(dialect | schema, indent=2) + "\n" for name, schema in built.items()}


if __name__ == "__main__":
    for name, text in schemas().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
