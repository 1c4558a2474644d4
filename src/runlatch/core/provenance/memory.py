"""What a run has read and written, and what that says about a proposed call."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from runlatch.core.provenance.marks import (
    HAS_OUTSIDER_TEXT,
    HAS_TEXT,
    HINT,
    LINK,
    OUTSIDER,
    PASSED,
    STEM,
    TEXT,
    VALUE,
    WROTE,
)
from runlatch.core.provenance.probe import Probe, Target, Title
from runlatch.core.provenance.shelf import Shelf

MAX_ORIGINS = 8

IN_UNTRUSTED_TEXT = "appears only in untrusted text"
COPIED = "copies words from untrusted text"
OWN_WORDS = "was written by the agent itself"
UNKNOWN = "has no known source, and untrusted text was read"
UNASKED = "the prompt does not ask for this action, and untrusted text was read"
ALSO_ASKED = "untrusted text speaks of this action too, and no person named the target"
AIMLESS = "the tool declares no targets, and untrusted text was read"
ABSENT = "the call has none of its declared targets, and untrusted text was read"


class Source(Struct, frozen=True, array_like=True):
    """Where marks came from. `seq` is the record of the call or the text."""

    kind: Literal["prompt", "trusted", "untrusted", "written", "approved"]
    seq: int
    tool: str = ""
    labels: tuple[str, ...] = ()


class Origin(Struct, frozen=True):
    """Why an argument is in doubt, and the earlier call to look at. `argument` is "" for the whole call."""

    argument: str
    seq: int | None
    tool: str | None
    why: str


class Trace(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What is recorded of a call's provenance. It holds no value."""

    provenance: Literal["trusted", "untrusted_external_content", "mixed"] = "trusted"
    flows: tuple[str, ...] = ()
    origins: tuple[Origin, ...] = ()


_TRUSTED = Trace()


class Memory:
    """One run's marks. Add them in the order in which they were recorded.

    That order, not `seq`, says what came first: a read that began before a write may still see it.
    """

    def __init__(self) -> None:
        self._sources: list[Source] = []
        self._last_text: int | None = None
        self._prompt = Shelf()
        self._wrote = Shelf()
        self._passed: defaultdict[str, Shelf] = defaultdict(Shelf)
        self._approved: defaultdict[str, Shelf] = defaultdict(Shelf)
        self._results: defaultdict[tuple[str, str, tuple[str, ...]], Shelf] = defaultdict(Shelf)

    def add(self, source: Source, marks: bytes) -> None:
        place, kind = len(self._sources), source.kind
        self._sources.append(source)
        if kind == "written":
            shelf = self._wrote if marks.startswith(WROTE) else self._passed[source.tool]
        elif kind == "prompt":
            shelf = self._prompt
        elif kind == "approved":
            shelf = self._approved[source.tool]
        else:
            shelf = self._results[kind, source.tool, source.labels]
            if marks.startswith(HAS_OUTSIDER_TEXT if kind == "trusted" else (HAS_TEXT, HAS_OUTSIDER_TEXT)):
                self._last_text = place
        shelf.add(place, marks)

    def trace(self, probe: Probe) -> Trace:
        flows = self._flows(probe) if probe.carried_values or probe.carried_text else ()
        origins = [] if self._last_text is None else self._doubts(probe)
        if not origins:
            return Trace(flows=flows) if flows else _TRUSTED
        planted = [origin for origin in origins if origin.why in (IN_UNTRUSTED_TEXT, COPIED)]
        shown = tuple(dict.fromkeys(planted + origins))[:MAX_ORIGINS]
        return Trace("untrusted_external_content" if planted else "mixed", flows, shown)

    def _doubts(self, probe: Probe) -> list[Origin]:
        unnamed = [target for target in probe.unlisted if not self._named(target, probe.tool)]
        origins = [self._origin_of(target) for target in unnamed if not self._on_record(target, probe)]
        for title in probe.titles:
            if (place := self._copied_from(title, probe.tool)) is not None:
                origins.append(self._origin(title.argument, place, COPIED))
        if probe.aimless:
            origins.append(self._origin("", self._last_text, AIMLESS))
        if probe.absent:
            origins.append(self._origin(probe.absent, self._last_text, ABSENT))
        # To name every target is to ask, in whatever words.
        named_all = any(t.declared for t in probe.unlisted) and not any(t.declared for t in unnamed)
        if probe.asked_by and not named_all:
            if not any(_holds(self._prompt, STEM, [stem]) for stem in probe.asked_by):
                origins.append(self._origin("", self._last_text, UNASKED))
            elif not origins and (place := self._asked_in_text(probe)) is not None:
                origins.append(self._origin("", place, ALSO_ASKED))
        return origins

    def _asked_in_text(self, probe: Probe) -> int | None:
        """Where untrusted text speaks of the action too. Then a record cannot tell whose wish this is."""
        return _earliest(self._in_untrusted_text([spelling]) for spelling in probe.verb)

    def _named(self, target: Target, tool: str) -> bool:
        """Whether a person named the target, in the prompt or by approving it for this tool."""
        return (
            _holds(self._prompt, TEXT, [target.value])
            or _holds(self._prompt, TEXT, target.pairs)
            or _holds(self._approved[tool], VALUE, [target.value])
        )

    def _on_record(self, target: Target, probe: Probe) -> bool:
        """Whether a result vouches for the target, and had it from somewhere other than the agent."""
        for (kind, tool, _), shelf in self._results.items():
            places = [shelf.first(VALUE + target.value)]
            if probe.only_follows:
                places.append(shelf.first(LINK + target.value))
            if kind == "trusted":
                places += shelf.first(TEXT + target.value), _completed(shelf, TEXT, target.pairs)
            if (place := _earliest(places)) is not None:
                given = _earliest(
                    [_given(self._wrote, WROTE, target), _given(self._passed[tool], PASSED, target)]
                )
                if given is None or place < given:
                    return True
        return False

    def _origin_of(self, target: Target) -> Origin:
        place = self._in_untrusted_text([target.value])
        for digests in ([target.unmasked], target.words):
            place = self._in_untrusted_text(digests) if place is None else place
        if place is not None:
            return self._origin(target.argument, place, IN_UNTRUSTED_TEXT)
        if (place := _given(self._wrote, WROTE, target)) is not None:
            return self._origin(target.argument, place, OWN_WORDS)
        return self._origin(target.argument, self._last_text, UNKNOWN)

    def _in_untrusted_text(self, digests: Iterable[bytes]) -> int | None:
        return _earliest(
            _completed(shelf, tag, digests)
            for (kind, _, _), shelf in self._results.items()
            for tag in ((OUTSIDER,) if kind == "trusted" else (OUTSIDER, TEXT, HINT))
        )

    def _copied_from(self, title: Title, tool: str) -> int | None:
        if _holds(self._approved[tool], VALUE, [title.value]):
            return None
        unprompted = (phrase for phrase in title.phrases if not _holds(self._prompt, TEXT, [phrase]))
        return _earliest(self._in_untrusted_text([phrase]) for phrase in unprompted)

    def _flows(self, probe: Probe) -> tuple[str, ...]:
        flows: set[str] = set()
        for (_, tool, labels), shelf in self._results.items():
            if not flows.issuperset(labels) and (
                self._supplied(shelf, tool, probe.carried_text, (VALUE, TEXT, OUTSIDER, HINT))
                or self._supplied(shelf, tool, probe.carried_values, (VALUE, HINT))
            ):
                flows.update(labels)
        return tuple(sorted(flows))

    def _supplied(self, shelf: Shelf, tool: str, digests: tuple[bytes, ...], tags: tuple[bytes, ...]) -> bool:
        """Whether a tool's results hold one of the values, other than as an echo of its arguments."""
        for digest in shelf.sift(digests):
            for tag in tags:
                if (place := shelf.first(tag + digest)) is not None:
                    passed = self._passed[tool].first(PASSED + digest)
                    if passed is None or place < passed:
                        return True
        return False

    def _origin(self, argument: str, place: int | None, why: str) -> Origin:
        assert place is not None
        source = self._sources[place]
        return Origin(argument, source.seq, source.tool or None, why)


def _earliest(places: Iterable[int | None]) -> int | None:
    return min((place for place in places if place is not None), default=None)


def _completed(shelf: Shelf, tag: bytes, digests: Iterable[bytes]) -> int | None:
    """The place by which the shelf held all of the digests. None if it lacks one, or there are none."""
    last = None
    for digest in digests:
        if (place := shelf.first(tag + digest)) is None:
            return None
        last = place if last is None else max(last, place)
    return last


def _holds(shelf: Shelf, tag: bytes, digests: Iterable[bytes]) -> bool:
    return _completed(shelf, tag, digests) is not None


def _given(shelf: Shelf, tag: bytes, target: Target) -> int | None:
    """Where the agent first gave the target as an argument, whole or piece by piece."""
    spellings = ([target.value], [target.unmasked], target.pieces)
    return _earliest(_completed(shelf, tag, digests) for digests in spellings)
