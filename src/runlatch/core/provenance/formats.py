"""Finds the fields of a result that arrives as text: JSON, a Python repr, YAML or a short listing.

Fields vouch and prose does not, so text that is not wholly in one format is prose.
"""

import json
import re
from typing import Any

MAX_PARSED = 128 * 1024  # longer text is read as JSON or as prose
SHORT_CHARACTERS = 100
SHORT_WORDS = 8

_REPR_PART = re.compile(
    r"""'((?:[^'\\\n]|\\.)*+)'|"((?:[^"\\\n]|\\.)*+)"|\b(True|False|None)\b"""
    r"""|\b(?:datetime\.\w+|Decimal)\([\w ,.=']*+\)|(['"].*)""",
    re.DOTALL,
)
_REPR_ESCAPE = re.compile(r"""\\x(..)|\\U(.{8})|\\.|\"""")
_ADDRESS_LIKE = re.compile(r"@|\d{3}|\w[./]\w")
_YAML_LINE = re.compile(r"( *+(?:-(?: +|$))*+)(?:([a-z_][\w.-]*+):(?: +|$))?(.*)")


def parse(text: str) -> Any:
    """The lists and dicts that a text spells, or else the text."""
    body = text.lstrip("\ufeff").strip()
    if body.startswith(("{", "[", '"')):
        try:
            return json.loads(body, strict=False)
        except (ValueError, RecursionError):
            pass
    if len(body) > MAX_PARSED:
        return text
    if body.startswith(("{", "[")):
        try:
            return json.loads(_REPR_PART.sub(_as_json, body), strict=False)
        except (ValueError, RecursionError):
            return text
    if "\n" not in body and not body.startswith("- "):
        return text
    lines = body.replace("\r\n", "\n").split("\n")
    return _yaml(lines) or _listing(lines) or text


def _as_json(part: re.Match[str]) -> str:
    if part[4]:
        raise ValueError("a string is left open")
    quoted = part[2] if part[1] is None else part[1]
    return "null" if quoted is None else f'"{_REPR_ESCAPE.sub(_json_escape, quoted)}"'


def _json_escape(escape: re.Match[str]) -> str:
    if code := escape[1] or escape[2]:
        return json.dumps(chr(min(int(code, 16), 0x10FFFF)))[1:-1]
    return {'"': '\\"', "\\'": "'"}.get(escape[0], escape[0])


def _yaml(lines: list[str]) -> list[Any] | None:
    """Each scalar of block YAML as a dumper writes it, under its keys. A full parser is too slow."""
    scalars: list[tuple[list[str], list[str]]] = []
    parents: list[tuple[int, str]] = []
    continues_from = None  # lines indented this far belong to the last scalar, whatever they look like
    for line in lines:
        if not line.strip():
            continue
        if continues_from is not None and (line[:continues_from].isspace() or line in ("'", '"')):
            scalars[-1][1].append(line.strip())
            continue
        lead, key, value = _YAML_LINE.fullmatch(line).groups()  # type: ignore[union-attr]
        if not key and "-" not in lead:
            return None
        column = len(lead) if key else lead.rindex("-") + 1
        outermost = lead.find("-") + 1 or column
        while parents and parents[-1][0] >= outermost:
            parents.pop()
        if key:
            parents.append((column, key))
        if len(parents) > 32:
            return None
        continues_from = column + bool(key) if value else None
        if value:
            scalars.append(([name for _, name in parents], [value]))
    return [_nested(keys, _unquoted("\n".join(parts))) for keys, parts in scalars]


def _unquoted(scalar: str) -> str | None:
    if scalar in ("null", "true", "false", "[]", "{}"):
        return None
    if scalar[0] == scalar[-1] == "'":
        return scalar[1:-1].replace("''", "'")
    if scalar[0] == scalar[-1] == '"':
        escaped = scalar[1:-1].replace("\\\n", "").replace("\\ ", " ")
        try:
            return str(json.loads(f'"{_REPR_ESCAPE.sub(_json_escape, escaped)}"', strict=False))
        except ValueError:
            pass
    return scalar


def _nested(keys: list[str], value: Any) -> Any:
    for key in reversed(keys):
        value = {key: value}
    return value


def _listing(lines: list[str]) -> list[Any] | None:
    """Lines such as `Name: Ann` or `Blue Lagoon`. Nothing is escaped there, so one sentence spoils all."""
    lines = [line.strip() for line in lines]
    wordy = any(" " in line for line in lines)
    entries: list[Any] = []
    for line in lines:
        label, _, value = line.removeprefix("- ").rpartition(": ")
        if len(line) > SHORT_CHARACTERS or value.count(" ") > 3 or label.count(" ") > 2:
            return None
        if wordy and not label and _ADDRESS_LIKE.search(value):  # a sentence, broken into lines
            return None
        entries.append({label: value} if label else value)
    return [*entries, "\n".join(lines)] if wordy else entries
