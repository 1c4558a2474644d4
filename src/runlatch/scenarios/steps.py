"""The steps of a scenario, as users write them. The first field of each kind names it."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from runlatch.core.ledger import Credential, Effect
from runlatch.core.rulebook import Decision, Duration, Gate, Spec
from runlatch.core.state import RunStatus
from runlatch.engine.protocol import Name, RequestStatus

MAX_REPEAT = 300_000

Scope = Literal["run", "agent", "tool", "all"]


class Expect(Spec, frozen=True, kw_only=True):
    """What a step must come to. Each listed rule and reason code must be among those that decided."""

    decision: Decision = "allow"
    shadow: Decision | None = None
    gate: Gate | None = None
    rules: tuple[str, ...] = ()
    reason_codes: tuple[str, ...] = ()
    ran: bool | None = None
    told: str | None = None  # a part of what the agent is told


class Step(Spec, frozen=True, kw_only=True):
    """Whose step it is. A run keeps the agent and the principal that it was first given."""

    run: Name | None = None
    agent: Name | None = None
    principal: Name | None = None
    workflow: Name | None = None


class AgentStep(Step, frozen=True, kw_only=True):
    expect: Decision | Expect = "allow"

    @property
    def expected(self) -> Expect:
        return Expect(decision=self.expect) if isinstance(self.expect, str) else self.expect


class ToolStep(AgentStep, frozen=True, kw_only=True):
    arguments: dict[str, Any] = {}
    operation_id: Name | None = None
    step: Name | None = None
    credential: Credential | None = None
    look_up: Effect | None = None  # what the destination would say
    repeat: Annotated[int, Meta(ge=1, le=MAX_REPEAT)] = 1


class Call(ToolStep, frozen=True, kw_only=True):
    call: Name
    result: Any = "ok"
    error: Name | None = None  # the class that the tool raises


class Start(ToolStep, frozen=True, kw_only=True):
    start: Name


class Finish(AgentStep, frozen=True, kw_only=True):
    finish: Name
    result: Any = "ok"
    error: Name | None = None


class Prompt(AgentStep, frozen=True, kw_only=True):
    prompt: Any


class Observe(AgentStep, frozen=True, kw_only=True):
    observe: Any


class Output(AgentStep, frozen=True, kw_only=True):
    output: Any
    step: Name | None = None


class Checkpoint(AgentStep, frozen=True, kw_only=True):
    checkpoint: Name | None = None


class Review(Step, frozen=True, kw_only=True):
    request: Annotated[int, Meta(ge=1)] | None = None  # counted in the run; by default its latest


class Approve(Review, frozen=True, kw_only=True):
    approve: Name
    more: Annotated[int, Meta(ge=0, le=100_000)] = 0
    expect: Literal["approved", "pending", "denied"] = "approved"


class Reject(Review, frozen=True, kw_only=True):
    reject: Name
    expect: Literal["rejected", "denied"] = "rejected"


class Kill(Step, frozen=True, kw_only=True):
    kill: Scope
    tool: Name | None = None


class Revive(Step, frozen=True, kw_only=True):
    revive: Scope
    tool: Name | None = None


class Reconcile(Step, frozen=True, kw_only=True):
    reconcile: Effect
    expect: Literal["reconciled", "denied"] = "reconciled"


class Wait(Step, frozen=True, kw_only=True):
    wait: Duration


class Facts(Step, frozen=True, kw_only=True):
    facts: Annotated[dict[str, Any], Meta(min_length=1)]


class Status(Step, frozen=True, kw_only=True):
    status: RunStatus


class Requests(Step, frozen=True, kw_only=True):
    requests: tuple[RequestStatus, ...] = ()


class Incidents(Step, frozen=True, kw_only=True):
    incidents: Annotated[int, Meta(ge=0)]


KINDS: dict[str, type[Step]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(Call, Start, Finish, Prompt, Observe, Output, Checkpoint),
        *(Approve, Reject, Kill, Revive, Reconcile, Wait),
        *(Facts, Status, Requests, Incidents),
    )
}
