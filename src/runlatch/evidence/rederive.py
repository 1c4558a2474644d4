"""Derives a run's records again: each must be what the core gives for the records before it."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from runlatch.core import reviews
from runlatch.core.builtins import BUILT_IN
from runlatch.core.decide import decide, recall
from runlatch.core.errors import Denied, InputError
from runlatch.core.lifecycle import TRANSITIONS
from runlatch.core.program import Program
from runlatch.core.records import (
    TENANT_RUN,
    Answered,
    Call,
    Handled,
    Judged,
    Lapsed,
    Link,
    Match,
    Outcome,
    Record,
    Requested,
    Started,
    Suspended,
    Triggered,
)
from runlatch.core.state import RunState, apply, new_state
from runlatch.core.text import describe
from runlatch.core.values import encode
from runlatch.evidence.bundle import is_readable
from runlatch.evidence.chains import Chained
from runlatch.evidence.failure import Unverified, fault_in
from runlatch.evidence.rulebooks import Rulebooks

_OF_THE_TENANT = (Suspended, Triggered, Handled)


class _Unfounded(Exception):
    """Completes the sentence "Record N of run R ..."."""


class Rederivation:
    """One run, from its first record."""

    def __init__(self, tenant: str, run: str, rulebooks: Rulebooks) -> None:
        self._tenant, self._rulebooks = tenant, rulebooks
        self.state: RunState = new_state(run, rulebooks.sequences)
        self._due: list[Record] = []  # what the last decision gives rise to
        self._tracked: set[int] = set()  # the admitted calls that a later outcome may name, by hash
        self._result: Judged | None = None  # the decision on a result whose outcome comes next

    def follow(self, links: Iterable[Chained], see: Callable[[Link], None]) -> None:
        """`see` gets each record that holds, while `state` is still the one before it."""
        state = self.state
        for link, head in links:
            try:
                self._check(link)
                see(link)
                apply(state, link, head)
            except _Unfounded as error:
                raise fault_in(state.run, link.seq, str(error)) from None
            except Unverified:
                raise
            except Exception as error:  # the core trusts its own records, and these may be anyone's
                cause = f"cannot follow from the records before it ({type(error).__name__})"
                raise fault_in(state.run, link.seq, cause) from error
        if self._due:
            raise fault_in(state.run, state.seq + 1, "is missing: the decision before it calls for one")

    def _check(self, link: Link) -> None:
        record = link.record
        if self._due:
            if _unworded(record) != _unworded(self._due.pop(0)):
                raise _Unfounded("is not the request or lapse that the decision before it gives")
        elif link.seq == 1 or type(record) is Started:
            if link.seq != 1 or type(record) is not Started or record.tenant != self._tenant:
                raise _Unfounded("is out of place: a run starts once, with its first record, in its tenant")
        elif isinstance(record, _OF_THE_TENANT) != (link.run == TENANT_RUN):
            raise _Unfounded("is of a kind that does not belong in this chain")
        elif type(record) is Judged:
            self._decision(record, link.at)
        elif type(record) is Outcome:
            self._outcome(record)
        elif type(record) is Answered:
            self._answer(record, link.at)
        elif type(record) is Lapsed:
            self._lapse(record, link.at)
        elif type(record) is Requested:
            raise _Unfounded("is a request that no decision opened")

    def _program(self, config: str) -> Program:
        if config not in self._rulebooks:
            raise _Unfounded(f"names the rulebook {config[:12]}, which is missing or was swapped")
        return self._rulebooks.program(config)

    def _decision(self, record: Judged, at: int) -> None:
        program = self._program(record.config)
        if record.gate == "tool_result":
            if record.ticket not in self.state.flights:
                raise _Unfounded("judges the result of a call that is not in flight")
            self._result = record
        elif record.ticket is not None or (record.call is None) == (record.gate == "tool_call"):
            raise _Unfounded("has a call that does not fit its gate")
        if record.call is not None and is_readable(record):
            _check_declared(program, record.call, record.evaluated)
        derived, *self._due = decide(program, self.state, recall(program, self.state, record), at)
        assert type(derived) is Judged
        if derived != record and _unworded(derived) != _unworded(record):
            raise _Unfounded(f"does not follow from its facts: {_difference(record, derived)}")
        if record.call is not None and record.call.tracked and record.passed():
            self._tracked.add(hash(encode(record.call)))

    def _answer(self, record: Answered, at: int) -> None:
        request = self.state.request(record.request)
        if request is None or request.expires_at <= at:
            raise _Unfounded("answers a request that is not open")
        given: dict[str, Any] = {"approved": record.approved, "more": record.more, "comment": record.comment}
        try:
            derived = reviews.answer(
                self._program(record.config), self.state, request, record.actor, at, **given
            )
        except (Denied, InputError) as error:
            raise _Unfounded(f"is an answer that the rulebook refuses: {str(error).rstrip('.')}") from None
        if derived != record:
            raise _Unfounded("is an answer for other groups, or for longer, than the rulebook allows")

    def _lapse(self, record: Lapsed, at: int) -> None:
        if (request := self.state.request(record.request)) is None:
            raise _Unfounded("closes a request that is not open")
        if record.status == "superseded" or (record.status == "expired" and at < request.expires_at):
            raise _Unfounded(f"says that a request is {record.status}, and it is not")

    def _outcome(self, record: Outcome) -> None:
        judged, self._result = self._result, None
        flight = self.state.flights.get(record.ticket or 0)
        call = flight.call if flight else None
        if record.ticket is None and hash(encode(record.call)) in self._tracked:
            call = record.call
        if call is None or call.operation != record.operation:
            raise _Unfounded("is the outcome of a call that was not admitted, or is not in flight")
        if record.held != (judged is not None and judged.decision == "require_approval") or (
            judged is not None and not judged.passed() and record.event == "succeeded"
        ):
            raise _Unfounded("does not follow from the decision on the call's result")
        allowed = {TRANSITIONS[record.event].get(record.was, record.was)}
        if call.tracked and record.event in ("failed", "not_executed", "discarded", "lost"):
            # A newer try, perhaps in another run, may keep its status; or an older one gives back its own.
            allowed |= {record.was, "failed", "unknown"} if record.was == "in_flight" else {record.was}
        if record.status not in allowed or not (call.tracked or record.was == "in_flight"):
            raise _Unfounded(
                f"breaks the life cycle: '{record.event}' does not take {record.was} to {record.status}"
            )


def _check_declared(program: Program, call: Call, evaluated: dict[str, Any]) -> None:
    """The arguments are attested, but what the declaration says of every call is not."""
    tool = program.tools.get(call.tool, program.undeclared)
    always = {label for label in tool.spec.labels if isinstance(label, str)}
    if (
        (call.key, call.effect) != (tool.key, tool.spec.effect)
        or not always <= set(call.labels) <= tool.labels
        or (call.claims is None) != (tool.spec.ledger is None)
        or (call.repeat and call.previous is None)
    ):
        raise _Unfounded(f"describes its call otherwise than the rulebook declares {call.tool}")
    for name, number in call.numbers.items():
        fact = tool.numbers[name]
        read = evaluated.get(f"context.action.arguments.{name}", number)
        if fact.path == name and not fact.where and read != number:
            raise _Unfounded(f"gives its rules another {name} than its call has")


def _without_words(match: Match) -> Match:
    """Runlatch's own sentences may be reworded between versions. A rule's own reason may not."""
    is_ours = match.rule in BUILT_IN or match.reason_codes == ("rule_error",)
    return replace(match, reason="") if is_ours else match


def _unworded(record: Record) -> Record:
    if isinstance(record, (Judged, Requested)):
        return replace(record, matches=tuple(map(_without_words, record.matches)))
    return record


def _verdict(record: Judged) -> str:
    rules = ", ".join(match.rule for match in record.matches)
    return f"{record.decision} ({rules})" if rules else record.decision


def _difference(recorded: Judged, derived: Judged) -> str:
    if _verdict(recorded) != _verdict(derived):
        return f"it says {_verdict(recorded)[:300]}, and the rules give {_verdict(derived)}"
    for path, value in derived.evaluated.items():
        if (said := recorded.evaluated.get(path)) != value:
            return f"it says that {path} is {describe(said)[:300]}, and the records give {describe(value)}"
    fields = [name for name in Judged.__struct_fields__ if getattr(recorded, name) != getattr(derived, name)]
    return f"the rules give other values for its {', '.join(fields)}"
