"""Changes values in JSON text, and keeps every other byte. It takes comments and trailing commas."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from runlatch.core.values import MAX_DEPTH

_GAP = re.compile(r"(?:[\s\ufeff]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_scalar = json.JSONDecoder().raw_decode


class Node(NamedTuple):
    value: Any
    start: int
    end: int
    items: "list[Node]"  # of an array; of an object, its keys and values in turn


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _node(text: str, start: int, depth: int) -> Node:
    closer = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if closer is None:
        value, end = _scalar(text, start)
        return Node(value, start, end, [])
    if depth > MAX_DEPTH:
        raise json.JSONDecodeError("Nested too deeply", text, start)
    items: list[Node] = []
    at = _skip(text, start + 1)
    while not text.startswith(closer, at) or (closer == "}" and len(items) % 2):
        is_key = closer == "}" and len(items) % 2 == 0
        if is_key and not text.startswith('"', at):
            raise json.JSONDecodeError("Expecting a name in double quotes", text, at)
        items.append(_node(text, at, depth + 1))
        at, mark = _skip(text, items[-1].end), ":" if is_key else ","
        if text.startswith(mark, at):
            at = _skip(text, at + 1)
        elif is_key or not text.startswith(closer, at):
            raise json.JSONDecodeError(f"Expecting '{mark}'", text, at)
    if closer == "]":
        return Node([item.value for item in items], start, at + 1, items)
    members = {}
    for key, item in zip(items[::2], items[1::2], strict=True):
        if key.value in members:
            raise json.JSONDecodeError(f"{key.value!r} is given twice", text, key.start)
        members[key.value] = item.value
    return Node(members, start, at + 1, items)


def parse(text: str) -> Node:
    """Raises `ValueError`: for a fault of syntax, `json.JSONDecodeError`."""
    root = _node(text, _skip(text, 0), 0)
    if (end := _skip(text, root.end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return root


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _edits(text: str, node: Node, new: Any) -> list[tuple[int, int, str]]:
    old, items = node.value, node.items
    if old == new:
        return []
    if type(old) is dict and type(new) is dict and old:
        return _member_edits(text, node, new)
    if type(old) is list and type(new) is list and old and new:
        more = len(new) - len(old)
        if more > 0 and new[more:] == old:
            return [(items[0].start, items[0].start, _dumps(new[:more])[1:-1] + ", ")]
        if more < 0 and old[-more:] == new:
            return [(items[0].start, items[-more].start, "")]
    return [(node.start, node.end, _dumps(new))]


def _member_edits(text: str, node: Node, new: dict[str, Any]) -> list[tuple[int, int, str]]:
    """Members keep their order. One that goes where its like comes is renamed, and none comes first."""
    keys, values, names = node.items[::2], node.items[1::2], list(new)[::-1]
    edits, is_first = [], True

    def going_after(number: int) -> Iterator[Node]:
        return takewhile(lambda key: key.value not in new, (keys[n] for n in range(number + 1, len(keys))))

    def becomes_next(key: Node) -> bool:
        is_new = bool(names) and names[-1] not in node.value
        return is_new and type(node.value[key.value]) is type(new[names[-1]])

    for number, (key, value) in enumerate(zip(keys, values, strict=True)):
        if key.value not in new and not becomes_next(key):
            span = (key.start, keys[number + 1].start) if is_first else (values[number - 1].end, value.end)
            edits.append((*span, ""))
            continue
        name, is_first = names.pop(), False
        edits += _edits(text, key, name) + _edits(text, value, new[name])
        while names and names[-1] not in node.value and not any(map(becomes_next, going_after(number))):
            indent = text[text.rfind("\n", 0, key.start) + 1 : key.start]
            gap = ("\r\n" if "\r\n" in text else "\n") + indent if indent.isspace() else " "
            name = names.pop()
            edits.append((value.end, value.end, f",{gap}{_dumps(name)}: {_dumps(new[name])}"))
    return edits


def changed(text: str, root: Node, new: Any) -> str:
    pieces, at = [], 0
    for start, end, replacement in _edits(text, root, new):
        pieces += [text[at:start], replacement]
        at = end
    return "".join([*pieces, text[at:]])
