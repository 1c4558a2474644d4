"""Sorts the contents of a result into record values, free text and what an outsider filled in."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from runlatch.core.provenance.formats import SHORT_CHARACTERS, SHORT_WORDS, parse
from runlatch.core.provenance.spelling import AT, DOT, NEWLINE, addresses, mailboxes, number, utf8, vocabulary

EVERY_FIELD = "*"
RECORD, PROSE, OUTSIDER = range(3)

# Whoever writes a message chooses the fields whose names end so, however short they are.
PROSE_FIELDS = vocabulary(
    "bio body caption comment comments content description details excerpt html memo message note notes "
    "preview review reviews snippet subject summary text title"
)
_CAPTION = re.compile(r"[A-Za-z]{1,20}(?: [A-Za-z]{1,20})?[.!]?")
_ONE_WORD = re.compile(r"[!-~]{1,20}+")  # too short to hide a sentence
_NUMBERS = (int, float, Decimal)
_MAX_LINK = 2048
_RUN_ON_SENTENCE = re.compile(rb"(?:[A-Za-z]{2,}+[_+-]){4}[A-Za-z]|(?:[A-Z][a-z]++){6}")
_WORD_THEN_NUMBER = re.compile(rb"[A-Za-z]{2}\W? .*\d")


@lru_cache(maxsize=4096)
def _plain_name(name: str) -> str:
    """Spells `replyTo`, `reply_to` and `Reply-To` alike. Of a path, only the last name counts."""
    return re.sub(r"[\W_]", "", name.rpartition(".")[2]).lower()


@lru_cache(maxsize=4096)
def _kind_of(name: str, outsider_fields: tuple[str, ...]) -> tuple[int, bool]:
    """What a field of this name holds, and whether the name may be data, too."""
    plain, is_data = _plain_name(name), not (name.isidentifier() and name[0] >= "_" and len(name) < 32)
    if any(plain == _plain_name(field) for field in outsider_fields):
        return OUTSIDER, is_data
    return PROSE if plain.endswith(tuple(PROSE_FIELDS)) else RECORD, is_data


def _unwrapped(result: Any) -> Any:
    """Opens the envelopes that protocols put round a tool's own result."""
    if isinstance(result, dict):
        if len(result) == 1 and isinstance(inner := result.get("result", result.get("output")), str):
            return parse(inner)
        if isinstance(blocks := result.get("content"), list) and any(map(_is_text_block, blocks)):
            return [_unwrapped(blocks), {name: part for name, part in result.items() if name != "content"}]
    elif isinstance(result, list) and result and _is_text_block(result[0]):
        return [parse(block["text"]) if _is_text_block(block) else block for block in result]
    return result


def _is_text_block(block: Any) -> bool:
    return (
        isinstance(block, dict)
        and block.get("type") == "text"
        and isinstance(block.get("text"), str)
        and not any(part for name, part in block.items() if name not in ("type", "text"))
    )


def _could_instruct(value: bytes) -> bool:
    """Whether a short field has room for an instruction, and so is free text as well."""
    if not value.isascii() and (len(value) > 40 or max(value) >= 0xE0):  # scripts that need no spaces
        return True
    spaces = value.count(b" ")
    if spaces == 0:
        return len(value) > 20 and _RUN_ON_SENTENCE.search(value) is not None
    if spaces > (2 if value.istitle() else 1):
        return True
    if value.replace(b" ", b"").isalpha():
        return False
    return bool(_WORD_THEN_NUMBER.search(value) or (DOT in value and addresses(value)))


class Fields:
    """A result's `values`, which may vouch, its `prose`, and its `outsider` text."""

    __slots__ = ("_seen", "captions", "names", "outsider", "prose", "values")

    def __init__(self, result: Any, outsider_fields: tuple[str, ...] = ()) -> None:
        self.values: set[bytes] = set()
        self.names: list[bytes] = []  # short fields that are both values and free text
        self.captions: list[bytes] = []  # a word or two in a field of prose, which are neither
        self.prose: list[bytes] = []
        self.outsider: list[bytes] = []
        result = _unwrapped(parse(result) if isinstance(result, str) else result)
        pending = [(result, OUTSIDER if EVERY_FIELD in outsider_fields else RECORD, False)]
        # Rows repeat their names and many of their values, so each is looked at once.
        kinds: dict[str, tuple[int, bool]] = {}
        self._seen: set[str] = set()
        while pending:
            item, kind, named = pending.pop()
            if isinstance(item, dict):
                for name, part in item.items():
                    if type(name) is str and name not in kinds:
                        kinds[name] = _kind_of(name[-64:], outsider_fields)
                    inner, is_data = kinds[name] if type(name) is str else (RECORD, True)
                    if is_data:
                        pending.append((name, kind, True))
                    if kind == OUTSIDER:
                        inner = kind
                    if inner == RECORD and type(part) is str:
                        self._add_field(part)
                    elif inner == RECORD and type(part) in _NUMBERS:
                        self.values.add(number(part))
                    else:
                        pending.append((part, inner, True))
            elif isinstance(item, (list, tuple)):
                pending += [(part, kind, named) for part in item]
            elif isinstance(item, str):
                # Text with no field names could hide the very fields that an outsider fills in.
                if kind == OUTSIDER or (outsider_fields and not named and " " in item):
                    self.outsider.append(utf8(item))
                elif kind == RECORD:
                    self._add_field(item)
                elif item:
                    (self.captions if _CAPTION.fullmatch(item) else self.prose).append(utf8(item))
            elif kind == RECORD and isinstance(item, _NUMBERS) and not isinstance(item, bool):
                self.values.add(number(item))

    def _add_field(self, text: str) -> None:
        if _ONE_WORD.fullmatch(text):
            self.values.add(text.encode())
            return
        if text in self._seen:
            return
        self._seen.add(text)
        value = utf8(text).strip()
        gaps = len(value.split(None, SHORT_WORDS)) - 1
        if gaps < 0:
            return
        if gaps and AT in value and len(value) <= _MAX_LINK and (listed := mailboxes(value)) != [value]:
            self.values.update(listed)
            if gaps > 3:
                self.names.append(value)
        elif (
            gaps >= SHORT_WORDS or NEWLINE in value or len(value) > (SHORT_CHARACTERS if gaps else _MAX_LINK)
        ):
            self.prose.append(value)
        else:
            self.values.add(value)
            if len(value) > SHORT_CHARACTERS or _could_instruct(value):
                self.names.append(value)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, bytes]]:
    """Each string and number in the arguments, with its path, such as `guests[].email`."""
    pending = [(path, value)]
    while pending:
        path, item = pending.pop()
        if isinstance(item, str):
            if item and not item.isspace():
                yield path, utf8(item)
        elif isinstance(item, dict):
            for name, part in reversed(item.items()):
                if not path:
                    pending.append((str(name), part))
                    continue
                is_name = isinstance(name, str) and name.replace("-", "_").isidentifier()
                if not is_name:
                    pending.append((path, name))  # a key may be data, and a path is recorded
                pending.append((f"{path}.{name if is_name else '*'}", part))
        elif isinstance(item, (list, tuple)):
            pending.extend((f"{path}[]", part) for part in reversed(item))
        elif isinstance(item, _NUMBERS) and not isinstance(item, bool):
            yield path, number(item)
