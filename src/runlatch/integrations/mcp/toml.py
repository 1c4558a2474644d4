"""Changes values in TOML text, and keeps its comments."""

from collections.abc import Iterator
from typing import Any

import tomlkit
from tomlkit.items import Comment, Item, Table, Trivia, Whitespace


def _comments_in(table: Table) -> Iterator[Item]:
    """Each as a line of its own, with the blank lines."""
    for item in (table, *(item for _, item in table.value.body)):
        if isinstance(item, Comment | Whitespace):
            yield item
        elif item.trivia.comment:
            yield Comment(Trivia(comment=item.trivia.comment, trail=item.trivia.trail))


def _new_item(value: Any, was: Trivia) -> Item:
    """On one line, with the comment of a key that goes, as from `url` to `command`."""
    item: Item = tomlkit.inline_table() if type(value) is dict else tomlkit.item(value)
    if isinstance(item, dict):
        item.update(value)
    item.trivia.comment_ws, item.trivia.comment = was.comment_ws, was.comment
    return item


def _update(table: Any, values: dict[str, Any]) -> None:
    body = table.value.body if type(table) is Table else []
    gone = {key: item for key, item in table.items() if key not in values}
    lines = [item for item in gone.values() if isinstance(item, Item) and type(item) is not Table]
    beside = [item.trivia for item in lines if item.trivia.comment]
    # The parser files the comments above the next table under this one, and a new key must precede them.
    after: list[Item] = []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        after.insert(0, body.pop()[1])
    after += [each for item in gone.values() if type(item) is Table for each in _comments_in(item)]
    for key, value in values.items():
        old = table.get(key)
        if isinstance(old, dict) and type(value) is dict:
            _update(old, value)
        elif isinstance(old, list) and old and value and old != value and key == "args":
            while len(old) > len(value):  # in place, to keep the comments among them
                del old[0]
            for item in reversed(value[: len(value) - len(old)]):
                old.insert(0, item)
        elif old is None:
            table[key] = _new_item(value, beside.pop(0) if beside else Trivia())
        elif old != value:
            table[key] = value
    for key in gone:
        del table[key]
    after[:0] = [Comment(Trivia(comment=trivia.comment, trail=trivia.trail)) for trivia in beside]
    body += [(None, item) for item in after]


def changed(text: str, new: dict[str, Any]) -> str:
    ending = "" if text.endswith("\n") else "\n"  # or a new key could join the last line
    document = tomlkit.parse(text + ending)
    _update(document, new)
    return tomlkit.dumps(document).removesuffix(ending)
