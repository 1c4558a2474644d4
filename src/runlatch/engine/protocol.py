"""The one protocol. An agent may `open`, `admit`, `settle`, `check` and `read`; an operator may
`act` and `query`. Refusals are values. The HTTP API carries these same messages.

A mutation with an `attempt` id is done once: the same id gets the first reply again.
"""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Generic, Literal, Protocol, TypeVar

from msgspec import Meta

from runlatch.core.ledger import Credential, Effect
from runlatch.core.lifecycle import Status
from runlatch.core.operations import Report
from runlatch.core.provenance import Trace
from runlatch.core.records import Actor, Match, Value
from runlatch.core.rulebook import Decision
from runlatch.core.state import RunStatus

T = TypeVar("T")

MAX_NAME = 256
UNNAMED = "agent"  # a server puts the name of the token's agent in its place
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00-\x1f\x7f]*\Z")]
Attempt = Annotated[str, Meta(max_length=64, pattern=r"^[\w-]*\Z")]
Moment = Annotated[int, Meta(ge=0, lt=253_402_300_800_000)]  # before the year 10000
Role = Literal["agent", "reviewer", "auditor", "admin"]
RequestStatus = Literal["pending", "approved", "spent", "rejected", "expired", "superseded", "voided"]


class RunRef(Value, kw_only=True, forbid_unknown_fields=True):
    """A run and its owner. The first message that names a run starts it."""

    id: Name
    agent: Name = UNNAMED
    principal: Name | None = None
    workflow: Name | None = None
    identified_by: Name | None = None


class Open(Value, kw_only=True):
    """Enters a run. A prompt that the run has not seen passes the `input` gate, and is trusted."""

    run: RunRef
    prompt: Any = None
    attempt: Attempt = ""


class Admit(Value, kw_only=True):
    """Asks the `tool_call` gate. A call that passes must be settled."""

    run: RunRef
    tool: Name
    arguments: dict[str, Any]
    operation_id: Name | None = None
    step: Name | None = None
    credential: Credential | None = None
    can_look_up: bool = False
    deadline_ms: Annotated[int, Meta(ge=0, le=10**11)] = (
        0  # in place of the tool's, where the host enforces one
    )
    attempt: Attempt = ""


class Settle(Value, kw_only=True):
    """Reports how a try ended, and asks the `tool_result` gate about its result.

    The try is named by its `ticket`, or else by the `operation_id` that it was admitted with. With
    `found`, it reports instead what a look-up at the destination saw of `operation`.
    """

    run: RunRef
    tool: Name
    report: Report = "success"
    ticket: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    operation_id: Name | None = None
    operation: Name | None = None
    result: Any = None  # of an error too, where the model will see it
    arguments: dict[str, Any] | None = None  # needed where the admission said `wants_arguments`
    error_types: tuple[str, ...] = ()  # class names or codes, to compare with `definite_errors`
    found: Effect | None = None
    refused_at: int | None = None  # of the verdict that led to the look-up; None for a read-back
    step: Name | None = None
    attempt: Attempt = ""


class Check(Value, kw_only=True):
    """A checkpoint, a step's output, untrusted text that reaches the model, or the run's end.

    A door also asks for the declared `tools` (see `declared.py`), for the agent's `idle_run` or to
    `keep_run` (see `idle.py`), checks tools' `definitions` (see `pins.py`), and asks whether the run may
    `resume` with the tool `step`: neither is suspended, and the run has not ended.
    """

    run: RunRef
    kind: Literal[
        "policy_gate",
        "step_output",
        "text",
        "completed",
        "interrupted",
        "tools",
        "idle_run",
        "keep_run",
        "definitions",
        "resume",
    ]
    step: Name | None = None
    content: Any = None
    attempt: Attempt = ""


class Read(Value, kw_only=True):
    run: RunRef
    request: Name | None = None  # asks for this request's status, in place of the facts
    operation: Name | None = None  # or for this operation's


class Reading(Value, kw_only=True):
    status: RunStatus
    facts: dict[str, Any] = {}
    request: RequestStatus | None = None
    operation: Status | None = None


class Verdict(Value, kw_only=True):
    """What a gate said. `decision` was enforced; `shadow` is a stronger one that was not."""

    decision: Decision = "allow"
    shadow: Decision | None = None
    matches: tuple[Match, ...] = ()
    evaluated: dict[str, Any] = {}  # the values that the matches read
    trace: Trace | None = None
    seq: int = 0  # of the decision record; for a call that passed, its ticket
    request: str | None = None
    operation: str | None = None  # the call's; where it is refused as a repeat, the earlier one
    receipt: dict[str, Any] = {}
    ends: bool = False
    released: bool = False  # do not run the tool: settle `result`, its held output, under this ticket
    result: Any = None
    idempotency_argument: str | None = None
    wants_arguments: bool = False
    read_back: bool = False  # look the operation up now, and settle what is found
    refused_at: int | None = None  # where it is refused as a repeat: the store's time
    deadline: int | None = None  # likewise: that of the earlier try
    twin: bool = False  # likewise: the earlier operation is another, with the same arguments
    status: Status | None = None  # the operation's, after a look-up or where it is refused as a repeat

    @property
    def passed(self) -> bool:
        return self.decision == "allow" or self.decision == "warn"

    @property
    def causes(self) -> list[Match]:
        """The matches that gave the decision."""
        return [m for m in self.matches if m.decision == self.decision and not m.shadow and not m.covered]

    @property
    def reason_codes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(code for match in self.causes for code in match.reason_codes))

    @property
    def reason(self) -> str:
        return " ".join(dict.fromkeys(match.reason for match in self.causes))


class Query(Value, Generic[T], kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    """An operator's question, whose answer is a `T`."""

    roles: ClassVar[tuple[Role, ...]] = ("reviewer", "auditor", "admin")


class Act(Value, Generic[T], kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    """An operator's action, whose reply is a `T`."""

    roles: ClassVar[tuple[Role, ...]] = ("reviewer", "admin")
    attempt: Attempt = ""


class Export(Value, kw_only=True, forbid_unknown_fields=True):
    """An auditor's bundle of one run, or of a period. With neither, the period is all time."""

    roles: ClassVar[tuple[Role, ...]] = ("reviewer", "auditor", "admin")
    run: Name | None = None
    since: Moment | None = None
    until: Moment | None = None  # not included
    checkpoints: Annotated[tuple[int, ...], Meta(max_length=1000)] = ()  # sizes of trees to prove growth from


class Engine(Protocol):
    """Synchronous and safe across threads. It never waits for a person and never calls user code.

    Raises `Unavailable` when the store or server fails, `InputError` for a malformed message,
    and `Denied` when an operator may not act.
    """

    def open(self, message: Open) -> Verdict: ...
    def admit(self, message: Admit) -> Verdict: ...
    def settle(self, message: Settle) -> Verdict: ...
    def check(self, message: Check) -> Verdict: ...
    def read(self, message: Read) -> Reading: ...
    def act(self, message: Act[T], actor: Actor) -> T: ...
    def query(self, message: Query[T]) -> T: ...
    def export(self, message: Export, progress: Callable[[int, int], None] = ...) -> Iterator[bytes]: ...
    def close(self) -> None: ...
