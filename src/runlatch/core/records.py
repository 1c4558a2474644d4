"""What a run's chain holds. These shapes are a stored format: bundles carry them as they are.

A record holds declared values and keyed digests, and never a payload or an exception's text.
"""

from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct

from runlatch.core.ledger import Credential, Evidence, Impact
from runlatch.core.lifecycle import Event, Status
from runlatch.core.provenance import Trace
from runlatch.core.rulebook import Decision, Gate
from runlatch.core.tally import Entry

TENANT_RUN = "@tenant"  # the chain of what belongs to no run; no agent may enter it

Scope = Literal["run", "agent", "tool", "tenant"]


class Value(Struct, kw_only=True, omit_defaults=True, rename="camel", gc=False):
    """The base of what is stored or sent. Treat each as immutable. None is part of a reference cycle."""


class Actor(Value, kw_only=True):
    """A person, or a part of Runlatch, that acts on the store."""

    name: str
    authenticated: bool = False
    groups: tuple[str, ...] = ()  # approver groups that a login grants


class Previous(Value, kw_only=True):
    """The earlier operation that a call repeats, by identity or as its twin."""

    operation: str
    status: Status
    deadline: int
    conflict: bool = False  # the same identity, with other arguments
    receipt: dict[str, Any] = {}


class Claims(Value, kw_only=True):
    """The parts of a ledger row that only a tool with a `ledger:` block has."""

    credential: Credential | None = None
    impact: Impact
    evidence: Evidence


class Call(Value, kw_only=True):
    """A call, reduced to declared values and digests."""

    tool: str
    digest: str
    operation: str
    effect: Literal["read", "write"] = "read"
    name: str | None = None  # a digest of the caller's operation_id
    key: str | None = None
    labels: tuple[str, ...] = ()
    numbers: dict[str, Decimal] = {}
    values: dict[str, tuple[str, ...]] = {}
    keys: dict[str, str] = {}  # digests of the arguments that a window may be `per`
    trusted: bool = False  # whether its result is
    trace: Trace | None = None
    retry: Literal["reconcile", "idempotent", "safe"] = "safe"
    tracked: bool = False  # it has a row among the operations
    repeat: bool = False  # its operation has counted already
    anew: bool = False  # but not in this run, which gets its result and so must count it
    deadline: int = 0
    idempotent_until: int | None = None
    previous: Previous | None = None
    claims: Claims | None = None

    def entry(self, reviewed: bool = False) -> Entry:
        if self.repeat and not self.anew:
            return Entry((), {}, {})
        return Entry(_subjects(self.key, self.labels, reviewed), self.numbers, self.values)


@lru_cache(maxsize=4096)
def _subjects(key: str | None, labels: tuple[str, ...], reviewed: bool) -> tuple[str, ...]:
    tallies = () if key is None else ("tools",) if reviewed else ("tools", "unreviewed")
    return (*(f"labels.{label}" for label in labels), *(f"{tally}.{key}" for tally in tallies))


class Match(Value, kw_only=True):
    """A rule that matched. Built-in checks and the ledger's boundaries are rules too."""

    rule: str
    decision: Decision
    reason: str
    reason_codes: tuple[str, ...]
    policy: str | None = None
    hash: str = ""  # of the rule's content; approvals bind to it
    approvers: str | None = None
    fields: tuple[str, ...] = ()
    shadow: bool = False
    unsure: bool = False  # it matches only for some outcomes of the unconfirmed calls
    attested: bool = False  # it rests on content or state that the run's records do not hold
    covered: Literal["approval", "headroom", "reviewed"] | None = None


class PolicyRef(Value, kw_only=True):
    id: str
    version: str
    hash: str


class Kind(Value, kw_only=True, tag_field="kind"):
    """The base of every record."""


class Started(Kind, kw_only=True, tag="started"):
    tenant: str
    agent: str
    principal: str | None = None
    workflow: str | None = None
    identified_by: str | None = None  # how a door chose the run's id


class Judged(Kind, kw_only=True, tag="decision"):
    """The decision of any gate. `decision` was enforced; `shadow` is a stronger one that was not."""

    gate: Gate
    actor: str
    config: str
    mode: Literal["deterministic"]
    decision: Decision
    shadow: Decision | None = None
    policies: tuple[PolicyRef, ...] = ()
    matches: tuple[Match, ...] = ()
    evaluated: dict[str, Any] = {}
    step: str | None = None
    call: Call | None = None  # at tool_call
    ticket: int | None = None  # at tool_result: the record that admitted the call
    content: str | None = None  # a digest of the input or output
    error: bool = False  # the result is an error, which cannot wait for a reviewer
    request: str | None = None  # the request that it waits for
    spent: str | None = None  # the approval that it used up
    ends: bool = False

    def passed(self) -> bool:
        return self.decision == "allow" or self.decision == "warn"

    def reviewed(self) -> bool:
        return any(match.covered for match in self.matches)


class Requested(Kind, kw_only=True, tag="request"):
    request: str
    gate: Gate
    subject: str  # the gate, and the digests of what is held
    expires_at: int
    matches: tuple[Match, ...]
    evaluated: dict[str, Any] = {}
    step: str | None = None
    call: Call | None = None
    ticket: int | None = None


class Answered(Kind, kw_only=True, tag="answer"):
    request: str
    actor: Actor
    approved: bool
    groups: tuple[str, ...]  # those that the answer stands for; "" is any reviewer
    expires_at: int
    config: str = ""  # the rulebook that said who may answer
    more: int = 0
    comment: str = ""


class Lapsed(Kind, kw_only=True, tag="lapse"):
    request: str
    status: Literal["expired", "superseded", "voided"]


class Voided(Kind, kw_only=True, tag="void"):
    """The kill switch took the run's headroom, for one tool or for all."""

    tool: str | None = None


class Outcome(Kind, kw_only=True, tag="outcome"):
    operation: str
    event: Event
    status: Status
    was: Status = "in_flight"
    ticket: int | None = None
    call: Call | None = None  # where no try is in flight to name it
    held: bool = False  # its output waits for a reviewer
    receipt: dict[str, Any] = {}
    actor: Actor | None = None
    incident: Literal["late_success", "read_back_disagrees", "read_back_overdue"] | None = None


class Observed(Kind, kw_only=True, tag="text"):
    """Untrusted text reached the model from outside a tool."""

    source: str


class Ended(Kind, kw_only=True, tag="end"):
    status: Literal["completed", "interrupted"]


class Suspended(Kind, kw_only=True, tag="suspension"):
    scope: Scope
    target: str
    actor: Actor
    reason: str


class Revived(Suspended, kw_only=True, tag="revival"):
    pass


class Triggered(Kind, kw_only=True, tag="trigger"):
    trigger: str
    scope: Scope
    target: str
    count: int
    incident: str


class Handled(Kind, kw_only=True, tag="incident"):
    incident: str
    status: Literal["acknowledged", "resolved"]
    actor: Actor
    comment: str = ""


Record = (
    Started
    | Judged
    | Requested
    | Answered
    | Lapsed
    | Voided
    | Outcome
    | Observed
    | Ended
    | Suspended
    | Revived
    | Triggered
    | Handled
)


class Link(Struct, gc=False):
    """A record in its place. `prev` is the SHA-256 of the stored bytes of the link before it."""

    run: str
    seq: int
    prev: str
    at: int
    record: Record


def link_hash(body: bytes) -> str:
    return sha256(body).hexdigest()
