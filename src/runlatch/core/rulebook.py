"""The rulebook: everything in a configuration that can change a decision, fully resolved.

The store keeps each rulebook that it enforced, and bundles carry it, so it holds no address,
path or secret. Keys are spelt as users write them.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Decision = Literal["allow", "warn", "require_approval", "block"]
Gate = Literal["input", "tool_call", "tool_result", "step_output", "policy_gate"]

STRENGTH: dict[Decision, int] = {"allow": 0, "warn": 1, "require_approval": 2, "block": 3}
MAX_DECLARED_KEYS = 32

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}

Duration = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,8} ?(ms|s|m|h|d|w)$")]
Keys = Annotated[tuple[str, ...], Meta(max_length=MAX_DECLARED_KEYS)]


def millis(duration: str) -> int:
    """The length of a `Duration`. Every time in Runlatch is whole milliseconds since 1970."""
    count = duration.rstrip("mshdw ")
    return int(count) * _UNITS[duration[len(count) :].strip()]


class Spec(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The base of every declaration."""


class Metadata(Spec, frozen=True, kw_only=True):
    """The arguments that become run facts. A tool with no metadata and no facts has no tally."""

    run_fact_key: str | None = None
    run_fact_arg_keys: Keys = ()
    run_fact_numeric_keys: Keys = ()


class NamedFact(Spec, frozen=True, kw_only=True):
    """A fact from nested values, such as `lines[].amount`, where the fields beside them fit."""

    path: str
    where: dict[str, str | int | bool] = {}
    kind: Literal["number", "identifier"] = "number"


class Condition(Spec, frozen=True, kw_only=True):
    """Holds when an RE2 pattern is found in an argument, and the `unless` pattern is not."""

    argument: str
    matches: str
    unless: str | None = None
    shell: bool = False  # the argument is a shell line, and each simple command in it is tried apart


class ConditionalLabel(Condition, frozen=True, kw_only=True):
    """A label that a call bears when the condition holds."""

    label: str


class EvidenceSpec(Spec, frozen=True, kw_only=True):
    """Where a write's effect can be seen, apart from the tool's own reply."""

    method: Literal["read_back"] = "read_back"
    location: str | None = None
    within: Duration = "15m"


class LedgerSpec(Spec, frozen=True, kw_only=True):
    """What code cannot know about a tool's authority and effect. A field left out stops the call.

    `resource` and `evidence.location` may name arguments in braces. `changes` and `records` name
    the argument that holds the size of the call, as a number or a list; without one it is 1.
    """

    audience: str | None = None
    scopes: tuple[str, ...] | None = None
    resource: str | None = None
    max_changes: Annotated[int, Meta(ge=0)] | None = None
    changes: str | None = None
    max_records: Annotated[int, Meta(ge=0)] | None = None
    records: str | None = None
    reversible: bool | None = None
    rollback_owner: str | None = None
    evidence: EvidenceSpec | None = None


class Tool(Spec, frozen=True, kw_only=True):
    """One tool's declaration."""

    effect: Literal["read", "write"] = "write"
    trusted: bool | Condition = False
    labels: tuple[str | ConditionalLabel, ...] = ()
    arguments: tuple[str, ...] | dict[str, Any] = ()
    targets: Keys = ()
    titles: Keys = ()
    asked_by: tuple[str, ...] = ()
    outsider_fields: tuple[str, ...] = ()
    shares_links: bool = False
    untrusted_calls: Decision | None = None  # in place of the rulebook's
    secrets: tuple[str, ...] = ()
    metadata: Metadata | None = None
    facts: Annotated[dict[str, NamedFact], Meta(max_length=MAX_DECLARED_KEYS)] = {}
    decimal_strings: Keys = ()
    signed: Keys = ()
    optional: Keys = ()
    retry: Literal["reconcile", "idempotent", "safe"] = "reconcile"
    identity: Keys = ()
    receipt: Keys = ()
    deadline: Duration = "5m"
    idempotent_for: Duration = "24h"
    idempotency_argument: str | None = None
    definite_errors: tuple[str, ...] = ()
    ledger: LedgerSpec | None = None


Per = Annotated[str, Meta(pattern=r"^(agent|principal|tenant|argument\..+)$")]


class WindowSpec(Spec, frozen=True, kw_only=True):
    """A rolling tally that spans runs."""

    period: Duration
    per: Per = "agent"


class SequenceSpec(Spec, frozen=True, kw_only=True):
    """Tools or labels in order. Without `per` it stays inside one run."""

    steps: Annotated[tuple[str, ...], Meta(min_length=2, max_length=16)]
    within: Duration | None = None
    per: Per | None = None


class Trigger(Spec, frozen=True, kw_only=True):
    """Opens an incident, or suspends, when a rule or reason code fires `count` times in `period`."""

    id: str
    rule: str | None = None
    reason_code: str | None = None
    count: Annotated[int, Meta(ge=1)] = 1
    period: Duration = "1h"
    per: Literal["run", "agent", "tool", "tenant"] = "agent"
    then: Literal["incident", "suspend"] = "incident"


class Rule(Spec, frozen=True, kw_only=True):
    """A rule, whether it came from a template, the short form or a policy document."""

    id: str
    when: Any  # JSON Logic; paths start with "context."
    decision: Decision
    reason: str = ""
    reason_codes: tuple[str, ...] = ()
    approvers: str | None = None
    gate: Gate | None = None
    shadow: bool = False
    evaluated_fields: tuple[str, ...] = ()  # recorded beside the paths that `when` reads
    owasp: tuple[str, ...] = ()


class Policy(Spec, frozen=True, kw_only=True):
    """Rules with a version and a scope. An empty scope list means all."""

    id: str
    version: str
    hash: str
    rules: tuple[Rule, ...]
    status: str = "published"
    default_decision: Decision = "allow"
    shadow: bool = False
    agents: tuple[str, ...] = ()
    workflows: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()


class Rulebook(Spec, frozen=True, kw_only=True):
    """One tenant's declarations and policies."""

    tenant: str = "default"
    environment: str = "prod"
    shadow: bool = False
    strict: bool = False
    tools: dict[str, Tool] = {}
    policies: tuple[Policy, ...] = ()
    windows: dict[str, WindowSpec] = {}
    sequences: dict[str, SequenceSpec] = {}
    triggers: tuple[Trigger, ...] = ()
    approvers: dict[str, tuple[str, ...]] = {}
    default_approvers: str | None = None  # a group; None lets any reviewer answer
    approval_ttl: Duration = "24h"
    trusted_targets: tuple[str, ...] = ()
    untrusted_calls: Decision = "require_approval"
