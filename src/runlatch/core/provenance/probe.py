"""Reduces a proposed call to the digests that the run's memory is asked about."""

import binascii
import re
from base64 import b64decode
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from runlatch.core.provenance import marks, spelling
from runlatch.core.provenance.fields import PROSE_FIELDS, leaves
from runlatch.core.provenance.globs import is_trusted_target
from runlatch.core.provenance.marks import digest, digests_of, pack
from runlatch.core.provenance.spelling import canonical, runs_of
from runlatch.core.registry import Declared, root
from runlatch.core.rulebook import Tool

EXTERNAL = "external"
UNDECLARED = "an undeclared argument"

_URL_SAFE = bytes.maketrans(b"-_", b"+/")
# An amount or a bare address has no parts, no grouping and no disguise.
_ONE_SPELLING = re.compile(rb"\d++\.\d++|(?!(?i:www))[A-Za-z][\w.@]*+(?<!\.)")
_ENCODED = re.compile(rb"[A-Za-z\d+/_-]{12,}")


class Target(Struct, frozen=True):
    """One place where a call's effect lands."""

    argument: str
    value: bytes
    unmasked: bytes
    words: tuple[bytes, ...] = ()  # of a value that has several
    pairs: tuple[bytes, ...] = ()  # of those words, side by side
    pieces: tuple[bytes, ...] = ()  # of a name, a link or a path, which the agent could write apart
    declared: bool = True  # false for a link in a message


class Title(Struct, frozen=True):
    argument: str
    value: bytes
    phrases: tuple[bytes, ...]


class Probe(Struct, frozen=True):
    """A call, as digests.

    The engine stores `written` when it admits the call, and `targets` when it spends an approval.
    """

    tool: str
    written: bytes = b""
    targets: bytes = b""
    needs_memory: bool = False
    unlisted: tuple[Target, ...] = ()  # the targets that `trusted_targets` does not cover
    titles: tuple[Title, ...] = ()
    asked_by: tuple[bytes, ...] = ()
    verb: tuple[bytes, ...] = ()  # the tool's own word among those, as a text may spell it
    only_follows: bool = False  # a read that carries one target and nothing else
    aimless: bool = False  # an external write that declares no targets
    absent: str = ""  # a declared target, where the call has none of them
    carried_values: tuple[bytes, ...] = ()  # may be a record value of an earlier result
    carried_text: tuple[bytes, ...] = ()  # unusual enough to count from free text, too


class Prober:
    """Probes the calls of one tool."""

    def __init__(self, key: bytes, tool: Tool, name: str, trusted_targets: tuple[str, ...]) -> None:
        self._key = key
        self._tool = tool
        self._name = name
        self._trusted_targets = trusted_targets
        self._writes = tool.effect == "write"
        self._tag = marks.WROTE if self._writes else marks.PASSED
        self._checked = bool(tool.targets or tool.titles or tool.asked_by)
        declared = Declared(name, tool)
        self._named = declared.named
        # A target that `arguments` lists too is no slip, so a call without it has just left it out.
        self._may_be_misnamed = not declared.listed.issuperset(map(root, tool.targets))
        stems = {spelling.stem(spelling.utf8(word.lower())) for word in tool.asked_by}
        self._asked_by = tuple(digest(key, stem) for stem in sorted(stems))
        verbs = [word.encode() for word in spelling.words_of(name) if word in tool.asked_by]
        self._verb = self._digests(spelling.verb_and_nouns(verbs[0])) if verbs else ()

    def probe(self, arguments: dict[str, Any], labels: tuple[str, ...], flows: bool) -> Probe | None:
        """None when there is nothing to check and nothing to remember."""
        external = EXTERNAL in labels
        checked = self._checked or external
        if not (arguments or checked):
            return None
        values = list(leaves(arguments))
        spelt: set[bytes] = set()
        for _, value in values:
            spelt |= _spellings(value)
        written = pack(self._key, self._tag, spelt)
        if not (checked or flows):
            return Probe(self._name, written) if written else None

        targets, titles, listed = self._aims(values, external)
        aimless = external and self._writes and not self._tool.targets
        absent = (
            self._tool.targets[0] if self._may_be_misnamed and self._lacks_targets(arguments, values) else ""
        )
        named_by_list = listed and not any(target.declared for target in targets)
        asked_by = () if named_by_list else self._asked_by
        carried_values, carried_text = self._carried(values, spelt) if flows else ((), ())
        approved = {target.value for target in targets} | {title.value for title in titles}
        return Probe(
            tool=self._name,
            written=written,
            targets=b"".join(marks.VALUE + value for value in sorted(approved)),
            needs_memory=bool(
                targets or titles or asked_by or aimless or absent or carried_values or carried_text
            ),
            unlisted=tuple(targets),
            titles=tuple(titles),
            asked_by=asked_by,
            verb=self._verb,
            only_follows=not self._writes and sum(not _is_count(value) for _, value in values) == 1,
            aimless=aimless,
            absent=absent,
            carried_values=carried_values,
            carried_text=carried_text,
        )

    def _lacks_targets(self, arguments: dict[str, Any], values: list[tuple[str, bytes]]) -> bool:
        """Whether the call has values, and no target among them. One that is passed empty is there."""
        targets = self._tool.targets
        if any(name in arguments or not arguments.get(root(name), True) for name in targets):
            return False
        return bool(values) and not any(declaration_of(path, targets) for path, _ in values)

    def _argument_of(self, path: str) -> str:
        """The argument's name, if it may be recorded: the agent chooses the names that it passes."""
        return name if (name := root(path)) in self._named or name in PROSE_FIELDS else UNDECLARED

    def _aims(
        self, values: list[tuple[str, bytes]], external: bool
    ) -> tuple[list[Target], list[Title], bool]:
        """The targets to trace, the titles, and whether `trusted_targets` covers a declared target."""
        targets: dict[Target, None] = {}
        titles, listed = [], False
        for path, value in values:
            if declared := declaration_of(path, self._tool.targets):
                found = spelling.mailboxes(value) if spelling.AT in value else [value]
            else:
                found = spelling.addresses(value) if external and not _is_plain(value) else []
            for target in found:
                if is_trusted_target(target, self._trusted_targets):
                    listed = listed or bool(declared)
                else:
                    targets[self._target(declared or self._argument_of(path), target, bool(declared))] = None
            if title := declaration_of(path, self._tool.titles):
                phrases = self._digests(marks.phrases(spelling.fold(value)) | marks.phrases(value))
                if phrases:
                    titles.append(Title(title, digest(self._key, canonical(value)), phrases))
        return list(targets), titles, listed

    def _target(self, argument: str, target: bytes, declared: bool) -> Target:
        value = digest(self._key, canonical(target))
        if _is_plain(target):
            return Target(argument, value, value, declared=declared)
        unmasked = digest(self._key, canonical(spelling.unmask(target)))
        words = spelling.tokens(target) if spelling.SPACE in target else []
        # Pairs of words vouch only for a name, not for an address or a command put together from parts.
        pairs = self._digests(set(runs_of(2, words))) if words and not spelling.addresses(target) else ()
        pieces = self._digests(spelling.pieces(canonical(target)))
        return Target(argument, value, unmasked, self._digests(set(words)), pairs, pieces, declared)

    def _carried(
        self, values: list[tuple[str, bytes]], spelt: set[bytes]
    ) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
        text, found = b"\n".join(value for _, value in values), spelt
        if hidden := _decoded(text):
            text, found = text + b"\n" + hidden, spelt | spelling.token_set(hidden) | spelling.pieces(hidden)
        unusual = set(filter(marks.is_distinctive, found))
        plain = set(filter(marks.is_telling, found - unusual))
        if len(found) > 1:
            unusual.update(runs_of(marks.PHRASE_WORDS, spelling.words(text)))
            plain.update(runs_of(2, spelling.tokens(text)))
        return self._digests(plain), self._digests(unusual)

    def _digests(self, values: set[bytes]) -> tuple[bytes, ...]:
        return tuple(digests_of(self._key, values))


@lru_cache(maxsize=4096)
def declaration_of(path: str, declarations: tuple[str, ...]) -> str | None:
    """The declaration that covers a path: the path itself, or one that leads to it."""
    plain = path.replace("[]", "") + "."
    return next((each for each in declarations if plain.startswith(each.replace("[]", "") + ".")), None)


def _is_plain(value: bytes) -> bool:
    """Whether a value is one word or id, which has no parts and no disguise."""
    return value.translate(None, b"-_").isalnum()


def _is_count(value: bytes) -> bool:
    return len(value) <= 6 and value.isdigit()


def _spellings(value: bytes) -> set[bytes]:
    """Every form in which a tool might give an argument back."""
    if value.isalnum() or _ONE_SPELLING.fullmatch(value):
        return {value.lower()}
    if _is_plain(value):
        return {value.lower(), canonical(value)}
    return _spellings_of_text(value)


def _spellings_of_text(value: bytes) -> set[bytes]:
    forms, plain = {canonical(value)}, spelling.unmask(unquote_to_bytes(value))
    text = value if plain == value else value + b"\n" + spelling.new_lines(value, plain)
    forms.update(spelling.token_set(text), spelling.pieces(text), spelling.grouped_numbers(text))
    for text in {value, plain}:
        if len(text) <= 256:
            forms.add(canonical(b"".join(text.split())))
    return forms - {b""}


def _decoded(text: bytes) -> bytes:
    """The readable text that hides in base64 or hexadecimal."""
    found = []
    runs = set(_ENCODED.findall(text))
    for run in runs.union(*(run.split(b"/") for run in runs)):
        for decode in (binascii.unhexlify, lambda run: b64decode(run.translate(_URL_SAFE) + b"==")):
            try:
                plain = decode(run)
            except binascii.Error:
                continue
            if plain.isascii():
                found.append(plain)
    return b"\n".join(found)
