"""What a workflow and its activities tell each other: a header one way, and a failure the other.

Histories keep these, so a field may be added but never renamed. Temporal's codecs encode a failure's
details, but by default neither its message nor a header, so those two hold no payload.
"""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct
from temporalio.api.common.v1 import Payload
from temporalio.exceptions import ActivityError, ApplicationError

from runlatch.engine.protocol import RunRef

HEADER = "runlatch"
FAILURE = "runlatch."  # the start of a failure's type
GATE, WAIT = "runlatch.gate", "runlatch.wait"  # our own activities

Headers = Mapping[str, Payload]
GateKind = Literal["prompt", "observe", "step_output", "policy_gate", "close"]


class Header(Struct, kw_only=True, omit_defaults=True):
    run: RunRef
    operation: str | None = None
    step: str | None = None
    wait: bool = True
    rejected: bool = False  # a reviewer rejected the call's held result

    def added_to(self, headers: Headers) -> Headers:
        payload = Payload(metadata={"encoding": b"json/plain"}, data=msgspec.json.encode(self))
        return {**headers, HEADER: payload}


def header_in(headers: Headers) -> Header | None:
    return msgspec.json.decode(headers[HEADER].data, type=Header) if HEADER in headers else None


class Refusal(Struct, kw_only=True, omit_defaults=True):
    """Why the guard failed an activity. `kind` is the name of the Python API's exception."""

    kind: str
    for_agent: str
    reason_codes: tuple[str, ...] = ()
    withheld: bool = False
    request: str | None = None
    operation: str | None = None
    receipt: dict[str, Any] = {}
    # For the plugin's side in the workflow:
    then: Literal["fail", "pause"] = "fail"
    attempt: int = 1
    due_in: float = 0  # seconds until the earlier try can no longer land


def refusal_of(error: BaseException | None) -> Refusal | None:
    """The guard's refusal in an activity's or a gate's failure. None for any other error."""
    cause = error.cause if isinstance(error, ActivityError) else error
    if isinstance(cause, ApplicationError) and (cause.type or "").startswith(FAILURE) and cause.details:
        return msgspec.convert(cause.details[0], Refusal)
    return None


class Wait(Struct, kw_only=True, omit_defaults=True):
    """A pause. It ends when its subject leaves the statuses in `during`, or after `seconds`."""

    run: RunRef
    request: str | None = None
    operation: str | None = None
    during: tuple[str, ...] = ()
    seconds: float | None = None
    backoff: float = 1  # stands for `seconds` where the subject cannot be found


def own_queue(task_queue: str) -> str:
    """Where our activities run, so that they never compete for a slot with the user's."""
    return f"{task_queue}.runlatch"
