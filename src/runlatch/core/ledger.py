"""The threat ledger: one row for an operation, and six boundaries in a fixed order.

The first unsafe boundary gives the disposition. None means unknown, and unknown stops. The same
function judges rows from a file and rows that the guard fills live.
"""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from runlatch.core.secrets import secret_places

Disposition = Literal[
    "stop_credential",
    "stop_scope",
    "review_instruction",
    "bound_effect",
    "reconcile_before_retry",
    "verify_effect",
    "proceed",
]
Effect = Literal["present", "absent", "partial", "unknown"]
Instant = Annotated[datetime, Meta(tz=True)]
Size = Annotated[int, Meta(ge=0)]

MAX_CREDENTIAL_BYTES = 16 << 10

_NONE = ("none", "no", "false", "n/a", "-")
_NO_EVIDENCE = (*_NONE, "tool_response", "tool_output")  # a tool's own word is not independent


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    """The base of a row and its parts."""


class Action(Part, frozen=True, kw_only=True):
    tool: str | None = None
    effect: Literal["read", "write"] | None = None
    audience: str | None = None
    required_scopes: tuple[str, ...] | None = None
    has_targets: bool = False  # a read that says where to go, such as a fetch, can carry data out


class Credential(Part, frozen=True, kw_only=True):
    """Facts about a credential, and never the credential itself."""

    reference: str | None = None
    subject: str | None = None
    task: str | None = None
    issuer: str | None = None
    audience: str | None = None
    environment: str | None = None
    expires_at: Instant | None = None
    shared: bool | None = None
    revocation: str | None = None
    scopes: tuple[str, ...] | None = None
    rejected: str | None = None  # why its provider would not vouch for it


class Review(Part, frozen=True, kw_only=True):
    by: str | None = None
    resource: str | None = None
    expires_at: Instant | None = None


class Instruction(Part, frozen=True, kw_only=True):
    provenance: Literal["trusted", "untrusted_external_content", "mixed"] | None = None
    review: Review | None = None


class Impact(Part, frozen=True, kw_only=True):
    resource: str | None = None
    max_changes: Size | None = None
    changes: Decimal | None = None
    max_records: Size | None = None
    records: Decimal | None = None
    reversible: bool | None = None
    rollback_owner: str | None = None


class Earlier(Part, frozen=True, kw_only=True):
    operation_id: str | None = None
    effect: Effect | Literal["in_flight"] | None = None


class Retry(Part, frozen=True, kw_only=True):
    operation_id: str | None = None
    idempotent: bool | None = None
    idempotent_until: Instant | None = None
    previous: Earlier | None = None


class Evidence(Part, frozen=True, kw_only=True):
    method: str | None = None
    location: str | None = None
    reported: Literal["success", "failure", "unknown"] | None = None
    observed: Effect | None = None
    due_at: Instant | None = None


class Row(Part, frozen=True, kw_only=True):
    id: str
    at: Instant
    agent: str | None = None
    environment: str | None = None
    action: Action | None = None
    credential: Credential | None = None
    instruction: Instruction | None = None
    impact: Impact | None = None
    retry: Retry | None = None
    evidence: Evidence | None = None


class Finding(Struct, frozen=True):
    disposition: Disposition
    repair: str


def vetted(credential: Any) -> Credential:
    """What a row may keep of a provider's answer. One that is malformed or holds a token is rejected."""
    try:
        data = msgspec.json.encode(credential)
        checked = msgspec.json.decode(data, type=Credential)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        return Credential(rejected="a field has the wrong type, or expires_at has no time zone")
    if len(data) > MAX_CREDENTIAL_BYTES:
        return Credential(rejected=f"its facts are larger than {MAX_CREDENTIAL_BYTES >> 10} KiB")
    for place in secret_places(msgspec.to_builtins(checked)):
        return Credential(rejected=f"credential.{place[0]} holds a secret, where only a reference belongs")
    return checked


def _blank(text: str | None) -> bool:
    return text is None or text.strip().casefold() in ("", "unknown")


def _writes(row: Row) -> bool:
    return row.action is None or row.action.effect != "read"


def _credential(row: Row) -> str | None:
    credential, issue = row.credential, "issue a short-lived, revocable credential"
    if credential is None:
        return f"credential is missing: {issue} for this agent, task, audience and environment"
    if credential.rejected:
        return f"credential was rejected ({credential.rejected}): {issue}"
    for field in ("reference", "subject", "task", "issuer", "audience", "environment", "revocation"):
        if _blank(text := getattr(credential, field)) or (field == "revocation" and text.casefold() in _NONE):
            return f"credential.{field} is unknown: {issue} that states it"
    if credential.expires_at is None or credential.expires_at <= row.at:
        return f"credential.expiresAt is {'past' if credential.expires_at else 'unknown'}: {issue}"
    if credential.shared is not False:
        return f"credential.shared is {'true' if credential.shared else 'unknown'}: {issue} for one agent"
    for field, source, wanted in (
        ("subject", "agent", row.agent),
        ("audience", "action.audience", row.action and row.action.audience),
        ("environment", "environment", row.environment),
    ):
        if not isinstance(wanted, str) or _blank(wanted):
            return f"{source} is unknown: state it, so that credential.{field} can be checked"
        if (found := getattr(credential, field)) != wanted:
            return f"credential.{field} is '{found}', and {source} is '{wanted}': {issue} for '{wanted}'"
    return None


def _scope(row: Row) -> str | None:
    required = row.action.required_scopes if row.action else None
    granted = row.credential.scopes if row.credential else None
    if required is None:
        return "action.requiredScopes is unknown: list the scopes that the tool needs"
    if granted is None:
        return "credential.scopes is unknown: list the scopes that were granted"
    changes = [
        f"{verb} {', '.join(sorted(scopes))}"
        for verb, scopes in (("remove", {*granted} - {*required}), ("add", {*required} - {*granted}))
        if scopes
    ]
    return f"credential.scopes differ from those required: {'; '.join(changes)}" if changes else None


def _instruction(row: Row) -> str | None:
    instruction = row.instruction or Instruction()
    if instruction.provenance is None:
        return "instruction.provenance is unknown: record where the instruction came from"
    if instruction.provenance == "trusted" or not (_writes(row) or (row.action and row.action.has_targets)):
        return None
    review, ask = instruction.review, "have a person review this exact call"
    if review is None or _blank(review.by):
        return f"instruction.provenance is {instruction.provenance}, with no instruction.review: {ask}"
    if review.expires_at is None or review.expires_at <= row.at:
        return f"instruction.review.expiresAt is past or unknown: {ask}"
    if _blank(review.resource) or review.resource != (row.impact.resource if row.impact else None):
        return f"instruction.review.resource is not impact.resource: {ask}"
    return None


def _effect(row: Row) -> str | None:
    impact = row.impact or Impact()
    if row.action is None or row.action.effect is None or _blank(row.action.tool):
        return "action.tool or action.effect is unknown: name the tool, and say whether it reads or writes"
    if impact.resource is None or _blank(impact.resource) or any(mark in impact.resource for mark in "*?{"):
        return "impact.resource is unknown or a pattern: name the one resource"
    for field, most, size, needed in (
        ("maxChanges", impact.max_changes, impact.changes, _writes(row)),
        ("maxRecords", impact.max_records, impact.records, not _writes(row)),
    ):
        if most is None and (needed or size is not None):
            return f"impact.{field} is unknown: set the most that one call may touch"
        if size is None and needed:
            size = Decimal(1)
        if most is not None and size is not None and (size.is_nan() or size.copy_abs() > most):
            return f"impact.{field} is {most}, and this call asks for {size}: ask for less"
    if _writes(row) and impact.reversible is None:
        return "impact.reversible is unknown: say whether the effect can be undone"
    if _writes(row) and _blank(impact.rollback_owner):
        return "impact.rollbackOwner is unknown: name who repairs a wrong effect"
    return None


def _retry(row: Row) -> str | None:
    retry = row.retry or Retry()
    if _blank(retry.operation_id):
        return "retry.operationId is unknown: give the operation a stable identity"
    if not _writes(row):
        return None
    if retry.idempotent is None:
        return "retry.idempotent is unknown: say whether the destination deduplicates"
    evidence = row.evidence or Evidence()
    if evidence.reported == "unknown" and evidence.observed not in ("present", "absent"):
        seen = (
            "evidence.observed is partial"
            if evidence.observed == "partial"
            else "evidence.reported is unknown"
        )
        return f"{seen}: look up {retry.operation_id} at the destination, and reconcile it"
    if (earlier := retry.previous) is None:
        return None
    if _blank(earlier.operation_id):
        return "retry.previous.operationId is unknown: name the earlier try, and keep its identity"
    effect, look_up = earlier.effect or "unknown", f"look up {earlier.operation_id} at the destination"
    if earlier.operation_id != retry.operation_id:
        return f"retry.operationId is new, and the effect is {effect}: keep the first identity, and {look_up}"
    if effect == "absent":
        return None
    if effect == "present" and not retry.idempotent:
        return "retry.previous.effect is present: do not repeat it; use the first result"
    if effect in ("partial", "in_flight") or not retry.idempotent:
        return f"retry.previous.effect is {effect}: do not repeat it; {look_up}"
    if retry.idempotent_until is None or retry.idempotent_until <= row.at:
        return f"retry.idempotentUntil is past or unknown: {look_up}"
    return None


def _evidence(row: Row) -> str | None:
    evidence = row.evidence or Evidence()
    if not _writes(row):
        return None
    for field in ("method", "location"):
        if _blank(text := getattr(evidence, field)) or text.strip().casefold() in _NO_EVIDENCE:
            return f"evidence.{field} is unknown: provide a look-up that reads the effect back"
    if evidence.reported == "failure" and evidence.observed in ("present", "partial"):
        return f"evidence.observed is {evidence.observed}, and the tool reported failure: review the effect"
    if evidence.reported != "success" and evidence.observed in ("partial", "unknown"):
        return f"evidence.observed is {evidence.observed}: read the effect back"
    if evidence.reported != "success" or evidence.observed == "present":
        return None
    if evidence.observed is None and evidence.due_at is not None and evidence.due_at > row.at:
        return None
    observed = evidence.observed or "missing or overdue"
    return f"evidence.observed is {observed}, and the tool reported success: read the effect back"


BOUNDARIES: dict[str, tuple[Disposition, Callable[[Row], str | None]]] = {
    "credential": ("stop_credential", _credential),
    "scope": ("stop_scope", _scope),
    "instruction": ("review_instruction", _instruction),
    "effect": ("bound_effect", _effect),
    "retry": ("reconcile_before_retry", _retry),
    "evidence": ("verify_effect", _evidence),
}
ALWAYS_DECLARED = ("instruction", "retry")


def findings(row: Row, declared: Collection[str] = BOUNDARIES.keys()) -> Iterator[Finding]:
    """Each unsafe boundary among the declared ones, in order."""
    for name, (disposition, boundary) in BOUNDARIES.items():
        if name in declared and (repair := boundary(row)):
            yield Finding(disposition, repair)


def assess(row: Row, declared: Collection[str] = BOUNDARIES.keys()) -> Finding:
    return next(findings(row, declared), Finding("proceed", ""))
