"""The rules that Runlatch brings itself. They resolve through the same path as a user's."""

from runlatch.core.records import Match
from runlatch.core.rulebook import Decision

# Each rule's reason codes. A match has the first, and any other that applies.
BUILT_IN = {
    "suspended": ("suspended",),
    "run-ended": ("run_ended",),
    "run-paused": ("run_paused",),
    "run-limit": ("run_limit",),
    "rejected": ("rejected",),
    "undeclared-tool": ("undeclared_tool",),
    "invalid-argument": ("invalid_argument",),
    "invalid-content": ("invalid_content",),
    "identity-conflict": ("identity_conflict",),
    "definition-changed": ("definition_changed",),
    "default-decision": ("default_decision",),
    "ledger-credential": ("stop_credential",),
    "ledger-scope": ("stop_scope",),
    "ledger-instruction": ("review_instruction",),
    "ledger-effect": ("bound_effect",),
    "ledger-retry": ("reconcile_before_retry", "outcome_unknown", "already_done"),
    "ledger-evidence": ("verify_effect",),
}


def built_in(
    rule: str, reason: str, decision: Decision = "block", *, code: str | None = None, attested: bool = False
) -> Match:
    codes = BUILT_IN[rule][:1] if code is None else (*BUILT_IN[rule][:1], code)
    return Match(
        rule=rule, decision=decision, reason=reason, reason_codes=codes, hash=rule, attested=attested
    )
