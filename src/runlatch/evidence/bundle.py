"""What a bundle holds. These shapes are a stored format, which docs/bundle-format.md specifies."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Raw

from runlatch.core.ledger import Disposition, Row, assess
from runlatch.core.live_ledger import declared_boundaries, row_of
from runlatch.core.records import Judged, Link, Value
from runlatch.core.rulebook import Decision, Rulebook
from runlatch.core.state import RunState, RunStatus

FORMAT = "runlatch bundle 1"

MANIFEST = "manifest.note"
CHECKPOINT = "checkpoint.note"
CONSISTENCY = "consistency.jsonl"
LEAVES = "leaves.jsonl"
RECORDS = "records.jsonl"
RULEBOOKS = "rulebooks.jsonl"
RUNS = "runs.jsonl"
LEDGER = "ledger.jsonl"
FILES = (CHECKPOINT, CONSISTENCY, LEAVES, RECORDS, RULEBOOKS, RUNS, LEDGER)  # the manifest lists these

Count = Annotated[int, Meta(ge=0, le=2**62)]
Time = Annotated[int, Meta(ge=0, lt=253_402_300_800_000)]  # before the year 10000
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Hashes = Annotated[tuple[Annotated[bytes, Meta(min_length=32, max_length=32)], ...], Meta(max_length=65)]
Label = Annotated[str, Meta(max_length=256)]

# Hears how many records are done, and of how many.
Progress = Callable[[int, int], None]


def unwatched(done: int, total: int) -> None:
    """The `Progress` of a job that nobody watches."""


class Leaf(Value, kw_only=True):
    """Seals a run's records `after` + 1 to `records`, which were made from `first` to `last`.

    `head` is the hash of the last of them, and so binds all before it. A `pruned` leaf seals no more
    records, and says that retention removed the run.
    """

    run: Label
    after: Count
    records: Count
    head: Digest
    first: Time
    last: Time
    sealed_at: Time = 0  # never before `last`, nor before the leaf on its left
    pruned: bool = False


class Placed(Value, kw_only=True):
    """A leaf's bytes, and its index in the tree."""

    index: Count
    leaf: Raw
    proof: Hashes | None = None  # none in a period's range, which is proved as a whole


class Consistency(Value, kw_only=True):
    """Proves that the bundle's tree grew from the tree of this size."""

    size: Count
    proof: Hashes


class Period(Value, kw_only=True):
    """The bundle has every leaf from `start` on. `frontier` stands for those before it."""

    since: Time
    until: Time | None  # not included
    start: Count
    frontier: Hashes

    def covers(self, leaf: Leaf) -> bool:
        return not leaf.pruned and leaf.last >= self.since and (self.until is None or leaf.first < self.until)


class File(Value, kw_only=True):
    size: Count
    sha256: Digest


class Manifest(Value, kw_only=True):
    """Has either a `run` or a `period`."""

    tenant: str
    exported_at: Time
    run: Label | None = None
    period: Period | None = None
    files: dict[str, File]


class Summary(Value, kw_only=True):
    """A run's state after its last sealed record."""

    run: str
    agent: str
    principal: str | None
    status: RunStatus
    records: int
    head: str
    calls: int
    stops: int
    facts: dict[str, Any]


class LedgerLine(Value, kw_only=True):
    """A call's ledger row as it stood at the gate, before any reviewer's answer."""

    run: str
    record: int
    decision: Decision
    disposition: Disposition | None  # none where the arguments were invalid, so that nothing was checked
    boundaries: tuple[str, ...]  # those that are declared, and so were judged
    row: Row


def summary_of(state: RunState) -> Summary:
    return Summary(
        run=state.run,
        agent=state.agent,
        principal=state.principal,
        status=state.status,
        records=state.seq,
        head=state.head,
        calls=state.calls,
        stops=state.stops,
        facts=state.facts(),
    )


def is_readable(record: Judged) -> bool:
    return not any(match.rule == "invalid-argument" for match in record.matches)


def ledger_line(link: Link, rulebook_of: Callable[[str], Rulebook]) -> LedgerLine | None:
    """Every write has a row, and every read with a `ledger:` block."""
    record = link.record
    if type(record) is not Judged or (call := record.call) is None:
        return None
    if call.effect == "read" and call.claims is None:
        return None
    row, declared = row_of(rulebook_of(record.config), record.actor, call, link.at), declared_boundaries(call)
    return LedgerLine(
        run=link.run,
        record=link.seq,
        decision=record.decision,
        disposition=assess(row, declared).disposition if is_readable(record) else None,
        boundaries=tuple(declared),
        row=row,
    )
