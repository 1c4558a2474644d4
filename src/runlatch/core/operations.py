"""An operation across its tries: which earlier one a call repeats, and what an event does to it."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace

from runlatch.core.ledger import Effect
from runlatch.core.lifecycle import HAPPENED, STANDING, TRANSITIONS, UNSETTLED, Event, Status
from runlatch.core.records import Call, Outcome, Previous, Value
from runlatch.core.registry import Declared
from runlatch.core.rulebook import millis

DONE_GUARDS_FOR = millis("1d")

Report = Literal["success", "error", "not_executed", "unknown", "abandoned"]
FOUND: dict[Effect, Event] = {
    "present": "found_present",
    "absent": "found_absent",
    "partial": "found_partial",
    "unknown": "found_unknown",
}
_OBSERVED: dict[Event, Effect] = {"confirmed": "present", **{e: effect for effect, e in FOUND.items()}}
_SUCCESSES = ("succeeded", "abandoned", "withheld")


class Operation(Value, kw_only=True):
    """A write or a named call, as of its latest try."""

    call: Call
    run: str
    agent: str
    ticket: int
    status: Status
    admitted_at: int
    changed_at: int
    fallback: Status | None = None  # what an earlier try left, should this one come to nothing
    redone: bool = False  # it ran again after it was found absent
    receipt: dict[str, Any] = {}
    read_back_by: int | None = None
    observed: Effect | Literal["overdue"] | None = None

    @property
    def unread(self) -> bool:
        """Whether a reported success still lacks its read-back."""
        return self.read_back_by is not None or self.observed == "overdue"

    def guards(self, now: int) -> bool:
        """Whether it refuses its twin: the same agent's call with the same tool and arguments."""
        if self.call.retry == "safe":
            return False
        if self.status in UNSETTLED:
            return True
        # The read-back comes before the caller gets the result, so without one it may have died.
        undelivered = self.unread or self.status in ("present", "withheld")
        return undelivered and now < self.changed_at + DONE_GUARDS_FOR


def identify(
    call: Call, tool: Declared, same: Operation | None, twins: Sequence[Operation], *, named: bool, now: int
) -> Operation | None:
    """Gives a call its history. Returns the operation of which it is another try, if any."""
    call.deadline = now + (call.deadline or tool.deadline)
    if call.retry == "idempotent":
        call.idempotent_until = now + tool.idempotent_for
    if same is None and not twins:
        return None
    twin = next((each for each in twins if each.guards(now) and each.call.operation != call.operation), None)
    conflict = same is not None and same.call.digest != call.digest
    if twin is not None and not named and call.retry == "idempotent" and twin.status in UNSETTLED:
        call.operation = twin.call.operation  # retried under its original key
        same, twin = twin, None
    earlier = same if same is not None and (twin is None or conflict or same.status in HAPPENED) else twin
    if earlier is not None:
        call.previous = Previous(
            operation=earlier.call.operation,
            status=earlier.status,
            deadline=earlier.call.deadline,
            conflict=conflict,
            receipt={} if conflict else earlier.receipt,
        )
    if conflict:  # only shadow mode lets it run, and then it must not overwrite the first
        call.operation += f"-{call.digest[:8]}"
        return None
    if same is not None and same.status in (*UNSETTLED, *HAPPENED):
        call.idempotent_until = same.call.idempotent_until
        if same.status in HAPPENED:
            call.repeat, call.tracked = True, False
    return same


def admitted(call: Call, earlier: Operation | None, run: str, agent: str, ticket: int, now: int) -> Operation:
    operation = Operation(
        call=call, run=run, agent=agent, ticket=ticket, status="in_flight", admitted_at=now, changed_at=now
    )
    if earlier is not None:
        operation.redone = earlier.redone or earlier.status == "absent"
        if STANDING[earlier.status] == "open":
            settled = earlier.status == "failed" or call.retry == "safe"
            operation.fallback = "failed" if settled else "unknown"
    return operation


def event_of(call: Call, report: Report, *, released: bool, definite: bool) -> Event:
    """What a caller's report means for its operation."""
    if report == "success":
        return "succeeded" if released else "withheld" if call.effect == "write" else "discarded"
    if report == "not_executed":
        return "not_executed"
    if report == "abandoned" and call.effect == "write":
        return "abandoned"
    return "failed" if call.retry == "safe" or (report == "error" and definite) else "lost"


def conclude(
    operation: Operation, event: Event, now: int, *, latest_try: bool = True, read_back: int | None = None
) -> tuple[Outcome, Operation]:
    """Moves an operation by one event. `read_back` is how long a reported success has to be confirmed."""
    was = operation.status
    status = TRANSITIONS[event].get(was, was)
    if not latest_try and event not in _SUCCESSES:
        status = was  # an older try's failure says nothing about the newer one
    elif operation.fallback and status != was and event in ("failed", "not_executed", "discarded"):
        status = operation.fallback
    outcome = Outcome(operation=operation.call.operation, event=event, status=status, was=was)
    after = replace(operation, status=status, changed_at=now if status != was else operation.changed_at)
    if event in _SUCCESSES and operation.call.effect == "write":
        if was == "absent" or (operation.redone and not latest_try):
            outcome.incident = "late_success"
        if was not in HAPPENED:  # what was observed before it landed says nothing now
            after.observed, after.read_back_by = None, None if read_back is None else now + read_back
    elif event == "overdue":
        outcome.incident, after.observed, after.read_back_by = "read_back_overdue", "overdue", None
    elif event in _OBSERVED:
        after.observed = _OBSERVED[event]
        if was in HAPPENED:
            after.read_back_by = None
            if after.observed != "present":
                outcome.incident = "read_back_disagrees"
    return outcome, after
