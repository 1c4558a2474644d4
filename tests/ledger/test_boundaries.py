import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlatch.core.ledger import Row, assess, findings
from tests.ledger.rows import SAFE, changed

REVIEW = {"by": "alice", "resource": "orders/7", "expiresAt": "2027-03-01T10:00:00Z"}

# In the boundaries' order: the field to break, its value, and the field that the repair names.
BREAKS = {
    "stop_credential": [
        *((f"credential.{name}", None) for name in SAFE["credential"] if name != "scopes"),
        ("credential.task", " Unknown "),
        ("credential.revocation", "none"),
        ("credential.expiresAt", SAFE["at"]),
        ("credential.shared", True),
        ("credential.subject", "admin"),
        ("credential.audience", "https://shop.example.net"),
        ("credential.environment", "staging"),
        ("action.audience", None),
        ("agent", ""),
        ("environment", None),
    ],
    "stop_scope": [
        ("credential.scopes", None),
        ("credential.scopes", []),
        ("credential.scopes", ["refund", "delete"]),
        ("credential.scopes", ["Refund"]),
        ("action.requiredScopes", None),
    ],
    "review_instruction": [
        ("instruction", None),
        ("instruction", {"provenance": "mixed"}),
        ("instruction", {"provenance": "mixed", "review": {**REVIEW, "by": None}}),
        ("instruction", {"provenance": "mixed", "review": {**REVIEW, "expiresAt": SAFE["at"]}}),
        ("instruction", {"provenance": "untrusted_external_content", "review": {**REVIEW, "resource": "x"}}),
    ],
    "bound_effect": [
        *((f"impact.{name}", None) for name in SAFE["impact"]),
        ("impact.resource", "orders/*"),
        ("impact.maxChanges", 0),
        ("action.effect", None),
        ("action.tool", None),
    ],
    "reconcile_before_retry": [
        ("retry.operationId", None),
        ("retry.idempotent", None),
        ("retry.previous", {}),
        *(("retry.previous", {"operationId": "op-7", "effect": e}) for e in (None, "present", "partial")),
        ("evidence.reported", "unknown"),
    ],
    "verify_effect": [
        ("evidence.method", None),
        ("evidence.method", "tool_response"),
        ("evidence.location", None),
        ("evidence.observed", "partial"),
    ],
}


def row(*changes):
    return msgspec.convert(changed(*changes), Row)


@pytest.mark.parametrize(
    ("disposition", "change"), [(d, c) for d, changes in BREAKS.items() for c in changes]
)
def test_one_unsafe_field_stops_and_its_repair_names_it(disposition, change):
    finding = assess(row(change))
    assert finding.disposition == disposition
    assert change[0] in finding.repair


@settings(max_examples=400)
@given(st.fixed_dictionaries({}, optional={name: st.sampled_from(each) for name, each in BREAKS.items()}))
def test_the_earliest_broken_boundary_decides(broken):
    in_order = [name for name in BREAKS if name in broken]
    assert [each.disposition for each in findings(row(*broken.values()))] == in_order
    assert assess(row(*broken.values())).disposition == [*in_order, "proceed"][0]


@pytest.mark.parametrize(
    ("reported", "observed", "disposition"),
    [
        ("success", "present", "proceed"),
        ("success", None, "verify_effect"),
        ("success", "absent", "verify_effect"),
        ("failure", "absent", "proceed"),
        ("failure", "present", "verify_effect"),
        ("unknown", "absent", "proceed"),
        ("unknown", "partial", "reconcile_before_retry"),
    ],
)
def test_the_destination_outweighs_the_tool(reported, observed, disposition):
    judged = assess(row(("evidence.reported", reported), ("evidence.observed", observed)))
    assert judged.disposition == disposition


@pytest.mark.parametrize(
    ("until", "disposition"), [("09:01", "proceed"), ("09:00", "reconcile_before_retry")]
)
def test_an_idempotent_retry_proceeds_until_its_key_expires(until, disposition):
    previous = {"operationId": "op-7", "effect": "unknown"}
    retry = {"operationId": "op-7", "idempotent": True, "idempotentUntil": f"2027-03-01T{until}:00Z"}
    assert assess(row(("retry", {**retry, "previous": previous}))).disposition == disposition


def test_an_untrusted_read_needs_a_review_only_where_it_has_targets():
    read = [("action.effect", "read"), ("impact.maxRecords", 5), ("instruction.provenance", "mixed")]
    assert assess(row(*read)).disposition == "proceed"
    assert assess(row(*read, ("action.hasTargets", True))).disposition == "review_instruction"
    assert assess(row(*read, ("impact.records", 6))).disposition == "bound_effect"
