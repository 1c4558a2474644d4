"""A run's state, and `apply`: the only thing that changes it."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct, field

from runlatch.core.lifecycle import STANDING
from runlatch.core.records import (
    Answered,
    Call,
    Ended,
    Judged,
    Lapsed,
    Link,
    Match,
    Outcome,
    Record,
    Requested,
    Started,
    Voided,
)
from runlatch.core.series import Progress, Series, fresh
from runlatch.core.tally import Book, Standing

RunStatus = Literal["open", "paused", "completed", "interrupted", "blocked", "rejected"]
FINAL: tuple[RunStatus, ...] = ("blocked", "rejected")
PAUSING = ("input", "policy_gate")
REMEMBERED_PROMPTS = 64


class Flight(Struct, array_like=True, gc=False):
    """One try of an operation that its caller has not settled."""

    call: Call
    reviewed: bool


class Request(Struct):
    """A request that is pending, or approved and not yet spent."""

    asked: Requested
    waiting: set[str]  # the groups that have not approved
    expires_at: int
    more: int | None = None


class Headroom(Struct):
    """Further calls that a reviewer allowed under one rule."""

    left: int
    tool: str
    ceilings: dict[str, Decimal]
    pinned: dict[str, Any]  # what the rule read of the call, apart from its numeric facts
    expires_at: int


class RunState(Struct):
    run: str
    agent: str = ""
    principal: str | None = None
    workflow: str | None = None
    status: RunStatus = "open"
    seq: int = 0
    head: str = ""
    calls: int = 0
    stops: int = 0
    book: Book = field(default_factory=Book)
    sequences: dict[str, tuple[Series, Progress]] = {}
    tools: set[str] = set()
    flights: dict[int, Flight] = {}  # by ticket: the number of the record that admitted it
    requests: dict[str, Request] = {}  # by subject
    rejected: set[str] = set()
    headroom: dict[str, Headroom] = {}  # by rule hash
    reviewed: dict[str, dict[str, Any]] = {}  # by rule hash: the facts that a reviewer last approved
    pause: tuple[str, str] | None = None  # the gate and subject that hold the run
    prompts: list[str] = []
    repeats: set[str] = set()  # other runs' operations that ran again here, and have counted

    def request(self, request_id: str) -> Request | None:
        return next((each for each in self.requests.values() if each.asked.request == request_id), None)

    def facts(self) -> dict[str, Any]:
        """`context.run`, of the completed calls."""
        facts: dict[str, Any] = {"tools": {}, "unreviewed": {}, "labels": {}}
        for subject, tally in self.book.confirmed.items():
            group, _, name = subject.partition(".")
            facts[group][name] = {"calls": tally.calls} if group == "labels" else tally.facts()
        return facts


def new_state(run: str, sequences: Iterable[Series]) -> RunState:
    """A run before its first record, following the given sequences."""
    return RunState(run, sequences={series.name(): (series, fresh(series, 0)) for series in sequences})


def is_fact(path: str) -> bool:
    return path.startswith(("context.run.", "context.windows.", "context.sequences."))


def facts_of(match: Match, evaluated: dict[str, Any]) -> dict[str, Any]:
    return {path: evaluated[path] for path in match.fields if is_fact(path)}


def takes_headroom(match: Match) -> bool:
    """A hold for provenance is about this call's targets, so it cannot speak for other calls."""
    return match.rule != "ledger-instruction"


def movement(record: Record, call: Call | None) -> Standing | None:
    """Where a record moves its call in the tallies, if it does."""
    if type(record) is Judged:
        return "open" if record.call is not None and record.passed() else None
    if type(record) is not Outcome or call is None:
        return None
    standing = STANDING[record.status]
    if standing == "open" and not call.tracked and not record.held:  # nothing can name it again
        return "doubtful"
    return None if standing == STANDING[record.was] else standing


def call_of(state: RunState, record: Record) -> Call | None:
    """The call that a record speaks of. Ask before applying the record."""
    if type(record) is Judged or type(record) is Outcome or type(record) is Requested:
        if record.call is None and record.ticket in state.flights:
            return state.flights[record.ticket].call
        return record.call
    return None


def apply(state: RunState, link: Link, head: str) -> None:
    """Folds one record into the state. `head` is the hash of the link's stored bytes."""
    record = link.record
    state.seq, state.head = link.seq, head
    if type(record) is Judged:
        _judged(state, record, link.at)
    elif type(record) is Outcome:
        _outcome(state, record, link.at)
    elif type(record) is Started:
        state.agent, state.principal, state.workflow = record.agent, record.principal, record.workflow
    elif type(record) is Requested:
        groups = {match.approvers or "" for match in record.matches}
        state.requests[record.subject] = Request(record, groups, record.expires_at)
        if record.gate in PAUSING:
            state.status, state.pause = "paused", (record.gate, record.subject)
    elif type(record) is Answered:
        _answered(state, record)
    elif type(record) is Lapsed:
        _close(state, record.request, keep_output=record.status == "superseded")
    elif type(record) is Voided:
        state.headroom = {
            rule: room for rule, room in state.headroom.items() if record.tool not in (None, room.tool)
        }
    elif type(record) is Ended:
        state.status = record.status


def _count(state: RunState, call: Call, reviewed: bool, standing: Standing, at: int) -> None:
    entry = state.book.open.get(call.operation) if standing != "open" else None
    state.book.move(call.operation, entry or call.entry(reviewed), standing)
    if call.anew and standing == "confirmed":
        state.repeats.add(call.operation)
    for series, progress in state.sequences.values():
        progress.move(series, call, standing, at)


def _judged(state: RunState, record: Judged, at: int) -> None:
    if not record.passed():
        state.stops += 1
        if record.ends:
            state.status, state.pause = "blocked", None
        return
    if state.pause is not None and state.pause[0] == record.gate:
        state.pause = None
    if state.pause is None and state.status not in FINAL:
        state.status = "open"
    if record.spent is not None:
        _close(state, record.spent, keep_output=True)
    reviewed = False
    for match in record.matches:
        if match.covered == "headroom":
            state.headroom[match.hash].left -= 1
        if match.covered:
            reviewed = True
            state.reviewed[match.hash] = facts_of(match, record.evaluated)
    if record.call is not None:
        state.calls += 1
        state.tools.add(record.call.tool)
        state.flights[state.seq] = Flight(record.call, reviewed)
        _count(state, record.call, reviewed, "open", at)
    elif record.gate == "input" and record.content:
        state.prompts = [*state.prompts[1 - REMEMBERED_PROMPTS :], record.content]


def _outcome(state: RunState, record: Outcome, at: int) -> None:
    flight = state.flights.get(record.ticket or 0)
    call = flight.call if flight else record.call
    if call is not None and (standing := movement(record, call)):
        _count(state, call, flight is not None and flight.reviewed, standing, at)
    if flight is not None and not record.held:
        del state.flights[record.ticket or 0]


def _close(state: RunState, request_id: str, *, keep_output: bool) -> None:
    if (request := state.request(request_id)) is not None:
        del state.requests[request.asked.subject]
        if not keep_output and request.asked.ticket is not None:
            state.flights.pop(request.asked.ticket, None)


def _answered(state: RunState, record: Answered) -> None:
    if (request := state.request(record.request)) is None:
        return
    asked = request.asked
    if not record.approved:
        _close(state, record.request, keep_output=False)
        state.rejected.add(asked.subject)
        if asked.call is not None:
            state.rejected.add(f"tool_call:{asked.call.digest}")
        if asked.gate in PAUSING:
            state.status, state.pause = "rejected", None
        return
    request.waiting -= set(record.groups)
    request.more = record.more if request.more is None else min(request.more, record.more)
    if request.waiting:
        return
    request.expires_at = record.expires_at
    if asked.gate in PAUSING and state.status == "paused":
        state.status, state.pause = "open", None
    if not request.more or asked.call is None:
        return
    sized = {f"context.action.arguments.{name}" for name in asked.call.numbers}
    for match in filter(takes_headroom, asked.matches):
        pinned = {
            path: asked.evaluated[path]
            for path in match.fields
            if path.startswith("context.action.") and path not in sized
        }
        room = Headroom(request.more, asked.call.tool, asked.call.numbers, pinned, record.expires_at)
        state.headroom[match.hash] = room
