"""A host's JSON settings, changed only at the ends of objects and lists, so that the change can be undone."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from runlatch.core.errors import InputError
from runlatch.integrations.mcp.jsonc import Node, parse
from runlatch.integrations.user_files import read_file, replace_file

_NEW = "{\n}\n"


def _parsed(saved: str) -> tuple[str, str, Node]:
    """The text as it is saved, the text to change, which is never blank, and its value."""
    text = saved if saved.strip("\ufeff \t\r\n") else _NEW
    return saved, text, parse(text)


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text, self._text, self._root = read_file(path, _parsed, may_be_absent=True)
        if type(self._root.value) is not dict:
            raise InputError(f"{path}: the settings must be a JSON object.")
        self.value: dict[str, Any] = self._root.value
        indent = re.search(r"\n([ \t]+)\S", self._text)
        self._indent, self._newline = indent[1] if indent else "  ", "\r\n" if "\r\n" in text else "\n"

    def save(self, value: dict[str, Any]) -> bool:
        """Whether anything changed. A file that was made for the hooks goes with them."""
        if value == self.value:
            return False
        root = self._root
        text = self._text[: root.start] + self._changed(root, value, 1) + self._text[root.end :]
        if parse(text).value != value:
            raise InputError(f"{self.path}: its layout cannot be kept, so it is unchanged.")
        try:
            if text == _NEW:
                self.path.unlink()
                with suppress(OSError):
                    self.path.parent.rmdir()
                return True
            self.path.parent.mkdir(exist_ok=True)
            self.path.touch()
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}.") from None
        replace_file(self.path, text.encode())
        return True

    def _changed(self, node: Node, new: Any, depth: int) -> str:
        text, old = self._text, node.value
        if old == new:
            return text[node.start : node.end]
        if type(old) is not type(new) or type(old) not in (dict, list):
            return self._spelt(new, depth - 1)
        is_object = type(old) is dict
        starts, values = (node.items[::2], node.items[1::2]) if is_object else (node.items, node.items)
        left = dict(new) if is_object else dict(enumerate(new))
        pieces: list[str] = []
        at = node.start + 1
        for start, value in zip(starts, values, strict=True):
            key = start.value if is_object else next(iter(left), None)
            if key in left and (is_object or left[key] == value.value):
                lead = text[at : value.start]
                lead = lead.replace(",", "", 1) if not pieces and start is not starts[0] else lead
                pieces.append(lead + self._changed(value, left.pop(key), depth + 1))
            at = value.end
        for key, item in left.items():
            name = f"{json.dumps(key)}: " if is_object else ""
            gap = f"{',' if pieces else ''}{self._newline}{self._indent * depth}"
            pieces.append(gap + name + self._spelt(item, depth))
        tail = text[at : node.end]
        return text[node.start] + "".join(pieces) + (tail if pieces else tail.removeprefix(","))

    def _spelt(self, value: Any, depth: int) -> str:
        text = json.dumps(value, indent=self._indent, ensure_ascii=False)
        return text.replace("\n", self._newline + self._indent * depth)
