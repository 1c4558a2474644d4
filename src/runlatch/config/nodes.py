"""Parses YAML or JSON into a tree that remembers each value's line and spelling.

Both formats feed one builder, which holds the limits. Plain YAML scalars follow YAML 1.2, so `no`
and `2027-01-02` stay text; so does `007`, which is an identifier far more often than a number.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import yaml

from runlatch.core.errors import ConfigError

MAX_BYTES = 16 * 1024 * 1024
MAX_VALUES = 1_000_000
MAX_DEPTH = 150  # room for a rule of 64 operators, which takes two levels for each

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_WORDS_OF_NUMBERS = {".nan": float("nan"), ".inf": float("inf"), "-.inf": float("-inf")}
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,99})")
_FLOAT = re.compile(r"[-+]?((0|[1-9](_?[0-9])*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
_JSON_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{}\n]|[^\s"\[\]{},:]+')


@dataclass(slots=True)
class Node:
    """A scalar, a list of nodes or a dict of nodes. An entry of a dict has the line of its key."""

    value: Any
    line: int
    text: str = ""  # a scalar's spelling
    written: str | None = None  # the text before `${NAME}` was expanded; the only one safe to print
    failed: bool = False  # its fault is already reported

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


def resolve(text: str) -> Any:
    """The value of an unquoted scalar."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _WORDS_OF_NUMBERS.get(word, text)


@dataclass(slots=True)
class _Open:
    """A list or dict that is being filled."""

    node: Node
    anchor: str | None
    values_before: int
    characters_before: int
    height: int = 1
    key: Node | None = None


class Builder:
    """Builds one tree. Faults that leave the rest readable gather in `faults`; the others raise."""

    def __init__(self, name: str, environment: Mapping[str, str] | None) -> None:
        self.name = name
        self.environment = environment
        self.root = Node(None, 1)
        self.faults: list[str] = []
        self.expanded: dict[str, str] = {}
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}
        self._values = self._characters = 0

    def read_json(self, text: str, first_line: int = 1) -> None:
        # Measured first, because the standard decoder recurses and has no limits of its own.
        depth, line = 0, first_line
        for count, match in enumerate(_JSON_TOKEN.finditer(text)):
            token = match[0]
            line += token == "\n"
            depth += (token in "[{") - (token in "]}")
            self._keep_limits(line, depth, count // 3)
        try:
            json.loads(text, parse_int=float)
        except json.JSONDecodeError as error:
            line = first_line + error.lineno - 1
            self._stop(line, f"not valid JSON: {error.msg} (column {error.colno}).")
        line = first_line
        for match in _JSON_TOKEN.finditer(text):
            token = match[0]
            if token == "\n":
                line += 1
            elif token in "[{":
                self._begin([] if token == "[" else {}, line, None)
            elif token in "]}":
                self._end()
            elif token[0] == '"':
                self._scalar(self._json_text(token, line), line, quoted=True)
            elif token[-1] in "Ny":
                self._stop(line, f"not valid JSON: {token} is not a JSON number.")
            else:
                self._scalar(token, line, quoted=False)

    def _json_text(self, token: str, line: int) -> str:
        text: str = json.loads(token)
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            self._stop(line, "a \\u escape here is half of a character.")
        return text

    def read_yaml(self, text: str) -> None:
        try:
            for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
                self._take(event)
        except yaml.MarkedYAMLError as error:
            self._explain(error, text.split("\n"))
        except yaml.reader.ReaderError as error:
            line = text.encode().count(b"\n", 0, error.position) + 1
            self._stop(line, "a control character is not allowed here. Save the file as UTF-8 text.")

    def _explain(self, error: yaml.MarkedYAMLError, lines: list[str]) -> NoReturn:
        line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
        cause = f"not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f", {error.context} that starts on line {error.context_mark.line + 1}"
        source = lines[line - 1]
        if source.lstrip(" ").startswith("\t"):
            cause += ". Indent with spaces, not tabs"
        elif "\xa0" in source or "\xa0" in lines[line - 2]:
            cause += ". Replace the no-break space on this line or the last with a plain one"
        elif "${" in source or "[]." in source:
            cause += ". Inside { } or [ ], put quotes around a value that has braces or brackets"
        elif source.count(": ") > 1 or re.search(r"[-:\[,] *[\"'*@]", source):
            cause += ". Put quotes around a whole value that has ': ' or starts with a quote, * or @"
        self._stop(line, cause + ".")

    def _take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            self._stop(line, "YAML tags are not supported. Put quotes around a value that starts with '!'.")
        if isinstance(event, yaml.ScalarEvent):
            self._scalar(event.value, line, quoted=bool(event.style or event.tag), anchor=event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._begin({} if isinstance(event, yaml.MappingStartEvent) else [], line, event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._end()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._stop(line, f"no anchor &{event.anchor} is complete before this alias.")
            node, values, characters, height = self._anchors[event.anchor]
            self._count(line, values, characters, height)
            self._add(replace(node, line=line), height)

    def _scalar(self, text: str, line: int, *, quoted: bool, anchor: str | None = None) -> None:
        node = Node(text if quoted else resolve(text), line, text)
        if self.environment is not None and "${" in text:
            self._expand(node, self.environment)
        self._count(line, 1, len(node.text), 0)
        if anchor:
            self._anchors[anchor] = (node, 1, len(node.text), 0)
        self._add(replace(node) if anchor else node, 0)

    def _expand(self, node: Node, environment: Mapping[str, str]) -> None:
        def look_up(reference: re.Match[str]) -> str:
            if reference[1]:
                return reference[0][1:]
            if not (variable := _VARIABLE.fullmatch(reference[2])):
                cause = "write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${."
            elif value := environment.get(variable[1]):
                self.expanded[variable[1]] = value
                return value
            elif variable[2] is not None:
                return variable[2]
            else:
                state = "empty" if variable[1] in environment else "not set"
                cause = f"the environment variable {variable[1]} is {state}."
            self.faults.append(f"{self.name}:{node.line}: {cause}")
            node.failed = True
            return ""

        node.written = node.text
        node.value = node.text = _REFERENCE.sub(look_up, node.written)
        if _REFERENCE.fullmatch(node.written) and (value := resolve(node.text)) is not None:
            node.value = value

    def _begin(self, empty: object, line: int, anchor: str | None) -> None:
        self._open.append(_Open(Node(empty, line), anchor, self._values, self._characters))
        self._count(line, 1, 0, 0)

    def _end(self) -> None:
        done = self._open.pop()
        node = done.node
        if isinstance(node.value, dict) and (merge := node.value.pop("<<", None)):
            for source in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(source.value, dict):
                    self._stop(merge.line, "'<<' merges only mappings.")
                node.value = source.value | node.value
        if done.anchor:
            size = (self._values - done.values_before, self._characters - done.characters_before)
            self._anchors[done.anchor] = (node, *size, done.height)
        self._add(node, done.height)

    def _add(self, node: Node, height: int) -> None:
        if not self._open:
            if self.root.value is None:
                self.root = node
            elif node.value is not None:
                self._stop(node.line, "a second YAML document starts here. A file holds one.")
            return
        parent = self._open[-1]
        parent.height = max(parent.height, height + 1)
        entries = parent.node.value
        if isinstance(entries, list):
            entries.append(node)
        elif parent.key is None:
            if height:
                self._stop(node.line, "a key must be text, not a list or a mapping.")
            parent.key = node
        else:
            key, node.line, parent.key = parent.key.text, parent.key.line, None
            if entries.setdefault(key, node) is not node:
                cause = f"the key '{key}' is given twice; the first is on line {entries[key].line}."
                self.faults.append(f"{self.name}:{node.line}: {cause}")

    def _count(self, line: int, values: int, characters: int, height: int) -> None:
        self._values += values
        self._characters += characters
        if self._characters > MAX_BYTES:
            self._stop(line, f"the file expands to more than {MAX_BYTES >> 20} MiB.")
        self._keep_limits(line, len(self._open) + height, self._values)

    def _keep_limits(self, line: int, depth: int, values: int) -> None:
        if depth > MAX_DEPTH:
            self._stop(line, f"nested more than {MAX_DEPTH} levels deep.")
        if values > MAX_VALUES:
            self._stop(
                line, f"the file holds more than {MAX_VALUES:,} values, counting each use of an alias."
            )

    def _stop(self, line: int, cause: str) -> NoReturn:
        raise ConfigError(*self.faults, f"{self.name}:{line}: {cause}")
