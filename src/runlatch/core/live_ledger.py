"""Fills a ledger row from a live call, and turns its unsafe boundaries into rule matches."""

from collections.abc import Collection
from typing import Literal

from runlatch.core.builtins import built_in
from runlatch.core.ledger import (
    ALWAYS_DECLARED,
    BOUNDARIES,
    Action,
    Earlier,
    Effect,
    Instruction,
    Retry,
    Row,
    findings,
)
from runlatch.core.lifecycle import HAPPENED
from runlatch.core.records import Call, Match, Previous
from runlatch.core.rulebook import LedgerSpec, Rulebook
from runlatch.core.text import moment

RULES = {disposition: f"ledger-{name}" for name, (disposition, _) in BOUNDARIES.items()}


def declared_boundaries(call: Call) -> Collection[str]:
    return ALWAYS_DECLARED if call.claims is None else BOUNDARIES.keys()


def _effect(call: Call, previous: Previous, now: int) -> Effect | Literal["in_flight"]:
    if previous.status in HAPPENED:
        return "present"
    if call.retry == "safe" or previous.status in ("absent", "failed", "not_executed", "discarded"):
        return "absent"
    if previous.status == "in_flight" and now < previous.deadline:
        return "in_flight"
    return "partial" if previous.status == "partial" else "unknown"


def row_of(rulebook: Rulebook, agent: str, call: Call, now: int) -> Row:
    """The row of a call as it stood at its admission."""
    tool, claims, previous = rulebook.tools.get(call.tool), call.claims, call.previous
    ledger = (tool and tool.ledger) or LedgerSpec()
    earlier = None
    if previous is not None and not previous.conflict:
        earlier = Earlier(operation_id=previous.operation, effect=_effect(call, previous, now))
    undelivered = previous is not None and previous.status in ("present", "withheld")
    return Row(
        id=call.operation,
        at=moment(now),
        agent=agent,
        environment=rulebook.environment,
        action=Action(
            tool=call.tool,
            effect=call.effect,
            audience=ledger.audience,
            required_scopes=ledger.scopes,
            has_targets=call.effect == "read" and call.trace is not None,
        ),
        credential=claims.credential if claims else None,
        instruction=Instruction(provenance=call.trace.provenance if call.trace else "trusted"),
        impact=claims.impact if claims else None,
        retry=Retry(
            operation_id=call.operation,
            idempotent=call.retry == "idempotent" and not undelivered,
            idempotent_until=moment(call.idempotent_until) if call.idempotent_until else None,
            previous=earlier,
        ),
        evidence=claims.evidence if claims else None,
    )


def _untrusted(call: Call) -> str:
    origins = [
        (f"'{origin.argument}': {origin.why}" if origin.argument else origin.why)
        + (f" (record {origin.seq}, {origin.tool or 'text'})" if origin.seq is not None else "")
        for origin in (call.trace.origins if call.trace else ())
    ]
    return f"Untrusted content may have steered this call{': ' if origins else ''}{'; '.join(origins)}."


def ledger_matches(rulebook: Rulebook, agent: str, call: Call, now: int) -> list[Match]:
    matches = []
    for finding in findings(row_of(rulebook, agent, call, now), declared_boundaries(call)):
        rule = RULES[finding.disposition]
        if finding.disposition == "review_instruction":
            tool = rulebook.tools.get(call.tool)
            if (decision := (tool and tool.untrusted_calls) or rulebook.untrusted_calls) != "allow":
                matches.append(built_in(rule, _untrusted(call), decision))
        elif finding.disposition == "reconcile_before_retry" and call.previous is not None:
            operation, effect = call.previous.operation, _effect(call, call.previous, now)
            if effect == "present":
                matches.append(
                    built_in(rule, f"This write is already done ({operation}).", code="already_done")
                )
            else:
                state = {"in_flight": "is still in flight", "partial": "took effect only in part"}
                reason = f"The same write ({operation}) {state.get(effect, 'has an unknown outcome')}."
                matches.append(built_in(rule, reason, code="outcome_unknown"))
        else:
            matches.append(built_in(rule, f"{finding.repair}."))
    return matches
