"""A live row as an auditor reads it: the row at its admission, with all that has happened since."""

from typing import Any, Literal

from msgspec.structs import replace

from runlatch.core.ledger import (
    BOUNDARIES,
    Disposition,
    Effect,
    Evidence,
    Finding,
    Impact,
    Instruction,
    Review,
    Row,
    findings,
)
from runlatch.core.lifecycle import HAPPENED, UNSETTLED, Status
from runlatch.core.live_ledger import declared_boundaries, row_of
from runlatch.core.operations import Operation
from runlatch.core.records import Judged, Link, Value
from runlatch.core.rulebook import Decision, Rulebook
from runlatch.core.text import moment

Fate = Status | Literal["blocked", "held", "retried"]  # `retried`: a later try has the operation's outcome
ReadBack = Effect | Literal["pending", "overdue"]
Safety = Literal["safe", "unsafe", "undeclared", "unchecked"]


class Reviewed(Value, kw_only=True):
    """The request that held a call, or whose approval let it through."""

    request: str
    status: str
    reviewers: tuple[str, ...]
    expires_at: int


class LedgerEntry(Value, kw_only=True):
    """One call. `disposition` is None where its arguments were invalid, so that nothing was checked."""

    operation: str
    at: int
    run: str
    seq: int
    agent: str
    tool: str
    decision: Decision
    reason_codes: tuple[str, ...]
    outcome: Fate
    unsettled: bool  # it refuses its twin until its caller, a look-up or a person settles it
    read_back: ReadBack | None
    review: Reviewed | None
    receipt: dict[str, Any]
    disposition: Disposition | None
    repair: str
    boundaries: dict[str, Safety]
    row: Row


def _read_back(operation: Operation | None, now: int) -> ReadBack | None:
    if operation is None:
        return None
    if operation.read_back_by is not None:
        return "pending" if now < operation.read_back_by else "overdue"
    return operation.observed


def _evidence(row: Row, fate: Fate, operation: Operation, now: int) -> Evidence:
    seen = _read_back(operation, now)
    evidence = replace(row.evidence or Evidence(), observed=None if seen in ("pending", "overdue") else seen)
    if fate in HAPPENED:
        due = operation.read_back_by if seen == "pending" else None
        return replace(evidence, reported="success", due_at=moment(due) if due else None)
    if fate in ("failed", "not_executed"):
        return replace(evidence, reported="failure")
    if fate == "in_flight" or operation.call.retry == "safe":
        return evidence
    return replace(evidence, reported="unknown")


def entry_of(
    rulebook: Rulebook,
    link: Link,
    status: Status | Literal["retried"] | None,
    operation: Operation | None,
    review: Reviewed | None,
    now: int,
) -> LedgerEntry:
    """`status` is None for a call that was stopped, and `operation` for one that is not its latest try."""
    record = link.record
    assert type(record) is Judged and record.call is not None
    call, rules = record.call, {match.rule: match for match in record.matches}
    fate: Fate = status or ("held" if record.decision == "require_approval" else "blocked")
    if fate == "in_flight" and now >= call.deadline:
        fate = "unknown"
    row = row_of(rulebook, record.actor, call, link.at)
    if review is not None and (held := rules.get("ledger-instruction")) and held.covered:
        # An approval binds to the call's digest, which stands in where no resource is declared.
        impact = row.impact or Impact(resource=f"call:{call.digest[:16]}")
        given = Review(
            by=", ".join(review.reviewers), resource=impact.resource, expires_at=moment(review.expires_at)
        )
        row = replace(row, impact=impact, instruction=replace(row.instruction or Instruction(), review=given))
    if operation is not None and call.effect == "write":
        row = replace(row, evidence=_evidence(row, fate, operation, now))

    declared = {*declared_boundaries(call)}
    unsafe = {each.disposition: each for each in findings(row, declared)}
    if "identity-conflict" in rules:
        repair = "retry.operationId belongs to a call with other arguments: give this one its own identity"
        unsafe["reconcile_before_retry"] = Finding("reconcile_before_retry", repair)
    if fate in HAPPENED and _read_back(operation, now) in ("absent", "partial", "unknown"):
        declared.add("evidence")  # a person saw it, whatever the tool declares
        repair = (
            f"evidence.observed is {_read_back(operation, now)}, and it was reported done: review the effect"
        )
        unsafe.setdefault("verify_effect", Finding("verify_effect", repair))
    boundaries: dict[str, Safety] = {
        name: "unsafe" if disposition in unsafe else "safe" if name in declared else "undeclared"
        for name, (disposition, _) in BOUNDARIES.items()
    }
    first = next((unsafe[each] for each, _ in BOUNDARIES.values() if each in unsafe), Finding("proceed", ""))
    invalid = rules.get("invalid-argument")
    codes = (code for match in record.matches if not match.covered for code in match.reason_codes)
    return LedgerEntry(
        operation=call.operation,
        at=link.at,
        run=link.run,
        seq=link.seq,
        agent=record.actor,
        tool=call.tool,
        decision=record.decision,
        reason_codes=tuple(dict.fromkeys(codes)),
        outcome=fate,
        unsettled=fate in UNSETTLED and call.retry != "safe",
        read_back=_read_back(operation, now),
        review=review,
        receipt=operation.receipt if operation else {},
        disposition=None if invalid else first.disposition,
        repair=invalid.reason if invalid else first.repair,
        boundaries=dict.fromkeys(BOUNDARIES, "unchecked") if invalid else boundaries,
        row=row,
    )
