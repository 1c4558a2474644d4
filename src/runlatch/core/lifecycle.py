"""The life cycle of an operation.

An operation is admitted `in_flight`, and events move it. The caller reports how its try ended. A
look-up at the destination, or a person, reports what it `found_`. An event with no entry for the
current status leaves the status as it is. Each status has one standing in the tallies.
"""

from typing import Literal

from runlatch.core.tally import Standing

Status = Literal[
    "in_flight",
    "completed",
    "present",  # it happened, and its caller may not know
    "withheld",  # a write happened, and its output was not released
    "discarded",  # a read's output was not released
    "failed",
    "unknown",
    "partial",
    "absent",
    "not_executed",
]
Event = Literal[
    "succeeded",
    "abandoned",  # it succeeded after its caller left
    "withheld",
    "discarded",
    "failed",
    "lost",
    "not_executed",
    "found_present",
    "found_absent",
    "found_partial",
    "found_unknown",
    "confirmed",  # its own caller read it back
    "overdue",  # its read-back did not come in time
]

UNSETTLED: tuple[Status, ...] = ("in_flight", "unknown", "partial")
HAPPENED: tuple[Status, ...] = ("completed", "present", "withheld")
_UNFINISHED: tuple[Status, ...] = (*UNSETTLED, "failed", "not_executed", "discarded")
_NOT_DONE: tuple[Status, ...] = (*UNSETTLED, "failed", "not_executed", "absent")


def _to(after: Status, *before: Status) -> dict[Status, Status]:
    return dict.fromkeys(before, after)


TRANSITIONS: dict[Event, dict[Status, Status]] = {
    "succeeded": _to("completed", *_UNFINISHED, "withheld") | _to("present", "absent"),
    "abandoned": _to("present", *_UNFINISHED, "withheld", "absent", "completed"),
    "withheld": _to("withheld", *_UNFINISHED, "absent"),
    "discarded": _to("discarded", "in_flight"),
    "failed": _to("failed", "in_flight"),
    # Where an older try landed meanwhile, the newer one's caller does not know it.
    "lost": _to("unknown", "in_flight") | _to("present", "completed"),
    "not_executed": _to("not_executed", "in_flight"),
    "found_present": _to("present", *_NOT_DONE, "completed"),
    "found_absent": _to("absent", *UNSETTLED, "failed"),
    "found_partial": _to("partial", *_NOT_DONE),
    "found_unknown": _to("unknown", "in_flight"),
    "confirmed": {},
    "overdue": {},
}

STANDING: dict[Status, Standing] = {
    "in_flight": "open",
    "completed": "confirmed",
    "present": "confirmed",
    "withheld": "open",
    "discarded": "nowhere",
    "failed": "open",
    "unknown": "open",
    "partial": "open",
    "absent": "nowhere",
    "not_executed": "nowhere",
}
