"""Reduces text to marks. A mark is one byte that says how a value appeared, and its keyed digest."""

import re
from collections.abc import Iterable
from hashlib import blake2s
from typing import Any

from runlatch.core.provenance import spelling
from runlatch.core.provenance.fields import EVERY_FIELD, Fields
from runlatch.core.provenance.sharing import shared_links
from runlatch.core.provenance.spelling import canonical, runs_of, utf8
from runlatch.core.rulebook import Tool

MARK_SIZE = 8
_DIGEST_SIZE = MARK_SIZE - 1

VALUE = b"v"  # the whole of a short field
TEXT = b"t"  # part of free text
HINT = b"h"  # a disguised or partial value, which never vouches
OUTSIDER = b"o"  # part of what an outsider filled in, even in a trusted tool's result
LINK = b"l"  # a link that a short message shares
STEM = b"s"  # a word of the prompt, without its ending
WROTE = b"w"  # an argument of a write, which any later result may give back
PASSED = b"p"  # an argument of a read, which that tool may echo

# A result's marks open with one of these if it holds such text.
HAS_TEXT = b"T" * MARK_SIZE
HAS_OUTSIDER_TEXT = b"O" * MARK_SIZE

PHRASE_WORDS = 5
LONG_TEXT = 64 * 1024  # beyond this, text is marked more thinly; that never vouches for more
_LONG_STRIDE = 8

_QUOTED = re.compile(rb"""(?<!\w)(['"`])([^\n]{1,100}?)\1(?!\w)""")
_ASSIGNED = re.compile(rb"""=["']?([a-z]{6,19})(?!\w)""")  # a plain word as the value of a setting
_DATE_OR_TIME = re.compile(rb"\d{4}-\d\d-\d\d(?:t[\d:.+z]*)?|\d\d:\d\d:\d\d")
_NEXT_SENTENCE = re.compile(rb"(?<=[a-z])\.[A-Z][a-z]+(?=\s)")


def digests_of(key: bytes, values: Iterable[bytes]) -> list[bytes]:
    # BLAKE2 has no length extension, so a prefixed key is a sound MAC, at half the cost of its keyed mode.
    return [blake2s(key + value).digest()[:_DIGEST_SIZE] for value in values]


def digest(key: bytes, value: bytes) -> bytes:
    return digests_of(key, [value])[0]


def pack(key: bytes, tag: bytes, values: Iterable[bytes]) -> bytes:
    """Sorted, so that the marks keep no trace of the order of a text."""
    digests = digests_of(key, values)
    digests.sort()
    return tag + tag.join(digests) if digests else b""


def phrases(text: bytes) -> set[bytes]:
    return set(runs_of(PHRASE_WORDS, spelling.words(text), 1 if len(text) <= LONG_TEXT else _LONG_STRIDE))


def disguised(text: bytes) -> set[bytes]:
    """The values that come to light once a text's disguises are off, and some that were in plain sight."""
    if (plain := spelling.unmask(text)) == text:
        return set()
    return spelling.token_set(spelling.new_lines(text, plain)) | phrases(plain)


def mark_prompt(key: bytes, text: str) -> bytes:
    """The marks of trusted instructions."""
    prompt = utf8(text)
    values = spelling.token_set(prompt) | spelling.token_set(_NEXT_SENTENCE.sub(b"", prompt))
    values.update(runs_of(2, spelling.tokens(prompt)), spelling.grouped_numbers(prompt), phrases(prompt))
    values.update(canonical(quoted) for _, quoted in _QUOTED.findall(prompt))
    values.update(map(canonical, set(prompt.split())))
    stems = set(map(spelling.stem, set(spelling.words(prompt))))
    return pack(key, TEXT, values) + pack(key, STEM, stems)


def mark_result(key: bytes, tool: Tool | None, result: Any) -> bytes:
    """The marks of a tool's result or, with no tool, of text that reached the model some other way."""
    fields = Fields(result, tool.outsider_fields if tool else (EVERY_FIELD,))
    marks = pack(key, VALUE, set(map(canonical, fields.values)))
    if fields.captions:
        marks += pack(key, TEXT, set(map(bytes.lower, fields.captions)))
    flows = tool is not None and bool(tool.labels)
    if flows:
        marks += pack(key, HINT, _parts_of(fields.values))
    if fields.prose or fields.names:
        found, hints = _read(fields.prose, fields.names, flows)
        if tool and tool.trusted and sum(map(len, fields.prose)) <= LONG_TEXT:
            for passage in fields.prose + fields.names:  # words of two fields make no name
                found.update(runs_of(2, spelling.tokens(passage)))
        marks = HAS_TEXT + marks + pack(key, TEXT, found) + pack(key, HINT, hints)
        if tool and tool.shares_links:
            marks += pack(key, LINK, shared_links(fields.prose + fields.names))
    if any(fields.outsider):
        found, hints = _read(fields.outsider, [], flows)
        marks = HAS_OUTSIDER_TEXT + marks + pack(key, OUTSIDER, found) + pack(key, HINT, hints)
    return marks


def _read(prose: list[bytes], names: list[bytes], flows: bool) -> tuple[set[bytes], set[bytes]]:
    """The values in free text, and the hints of more. A name gives no phrase, as titles rightly quote it."""
    passages = b"\n".join(dict.fromkeys(prose))
    text = b"\n".join([passages, *names])
    short = len(text) <= LONG_TEXT
    found = spelling.token_set(text, plain_words=short) | phrases(passages)
    hints = set()
    if short:
        found.update(spelling.grouped_numbers(text))
        hints = disguised(text) - found
    if flows:
        # In long text only a setting's value is cut out of its token; paths and links stay whole.
        joined = text if short else b" ".join(token for token in found if spelling.EQUALS in token)
        hints.update(
            filter(is_distinctive, spelling.pieces(joined) - found), _ASSIGNED.findall(joined.lower())
        )
    return found, hints


def _parts_of(values: set[bytes]) -> set[bytes]:
    """What shows that a value of several parts, such as a name or `KEY=secret`, is inside an argument."""
    parts: set[bytes] = set()
    for value in values:
        if not value.isalnum():
            parts.update(filter(is_distinctive, spelling.pieces(value) - {value.lower()}))
            parts.update(_ASSIGNED.findall(value.lower()))
            if spelling.SPACE in value:
                parts.update(runs_of(2, spelling.tokens(value)))
    return parts


def is_telling(token: bytes) -> bool:
    """Whether a token says something when it is also the whole of a record value."""
    return len(token) >= (4 if token.isdigit() else 6) and not _DATE_OR_TIME.fullmatch(token)


def is_distinctive(token: bytes) -> bool:
    """Whether a token is too unusual to turn up in two texts by chance."""
    if len(token) < 6 or _DATE_OR_TIME.fullmatch(token):
        return False
    return len(token) >= 20 or token.translate(None, b"0123456789@") != token
