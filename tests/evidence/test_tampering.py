"""Each change to the evidence fails, and the failure names its place."""

import io

import pytest

from runlatch.engine.operator.evidence import Seal
from runlatch.engine.tree import growing
from runlatch.evidence.failure import Unverified
from runlatch.evidence.notes import Signer
from runlatch.evidence.verify import verify
from tests.evidence.story import (
    ADMIN,
    checkpoint,
    edited,
    export,
    forget_tree,
    keys_of,
    look,
    packed,
    rewrite_run,
    signed_again,
    sql,
    unpacked,
    verified,
)
from tests.support import Clock

START = Clock().now


def fails(engine, bundle, message, **checkpoints):
    with pytest.raises(Unverified, match=message):
        verified(engine, bundle, **checkpoints)


def replaced(index, old, new):
    def edit(lines):
        assert old in lines[index]
        lines[index] = lines[index].replace(old, new)
        return lines

    return edit


def without(text):
    return lambda lines: [line for line in lines if text not in line]


RECORD_EDITS = {
    "edited": (replaced(3, b"45.25", b"15.25"), "Record 4 of run batch was altered"),
    "last edited": (replaced(11, b"completed", b"interrupted"), "Record 12 of run batch was altered"),
    "renumbered": (replaced(3, b'"seq":4', b'"seq":5'), "Record 4 of run batch was altered"),
    "broken": (replaced(3, b'"record"', b'"rec'), "Record 4 of run batch is malformed"),
    "dropped": (lambda lines: lines[:4] + lines[5:], "Record 5 of run batch is missing"),
    "first dropped": (lambda lines: lines[1:], "Record 1 of run batch is missing"),
    "reordered": (lambda x: [*x[:2], x[3], x[2], *x[4:]], "Record 3 of run batch is missing or out of order"),
    "appended": (
        lambda lines: [*lines[:12], lines[11].replace(b'"seq":12', b'"seq":13'), *lines[12:]],
        "Record 13 of run batch was added",
    ),
    "repeated": (lambda lines: [*lines[:12], *lines[11:]], "Record 12 of run batch is in the bundle twice"),
    "tail cut": (lambda lines: lines[:9] + lines[12:], "Record 10 of run batch is missing: .* 12 records"),
}


@pytest.mark.parametrize("what", [{"run": "batch"}, {}], ids=["run", "period"])
@pytest.mark.parametrize("name", RECORD_EDITS)
def test_a_changed_record_is_named_even_if_the_bundle_is_signed_again(engine, name, what):
    edit, message = RECORD_EDITS[name]
    bundle = edited(export(engine, **what), "records.jsonl", edit)
    fails(engine, bundle, message)
    fails(engine, signed_again(engine, bundle), message)


def test_a_swapped_policy_names_the_first_decision_under_it(engine):
    bundle = edited(export(engine, run="batch"), "rulebooks.jsonl", replaced(0, b"100.5", b"900.5"))
    for each in (bundle, signed_again(engine, bundle)):
        fails(engine, each, "Record 2 of run batch names the rulebook .* swapped")


def test_each_missing_or_altered_file_is_named(engine):
    files = unpacked(export(engine, run="batch"))
    for name, data in files.items():
        fails(engine, packed({other: files[other] for other in files if other != name}), f"lacks {name}")
        fails(engine, packed(files | {name: data.replace(b"1", b"2", 1) if data else b"\n"}), name)
    fails(engine, packed(files | {"README.txt": b"All is well."}), "README.txt.* does not cover")


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("runs.jsonl", replaced(0, b"115.25", b"15.25"), "final state of run batch"),
        ("ledger.jsonl", replaced(2, b"require_approval", b"allow"), "row of record 6 of run batch"),
        ("ledger.jsonl", lambda lines: [*lines, lines[0]], "a line that no record gives"),
        ("leaves.jsonl", replaced(0, b'"records":12', b'"records":11'), "record 11 of run batch is not in"),
        ("leaves.jsonl", lambda lines: [], "Run batch is left out"),
    ],
)
def test_a_signature_does_not_make_a_file_true(engine, name, edit, message):
    fails(engine, signed_again(engine, edited(export(engine, run="batch"), name, edit)), message)


def test_another_key_fails(engine):
    other = Signer(keys_of(engine)[0].name, bytes(32)).public
    with pytest.raises(Unverified, match=f"another key: {keys_of(engine)[0].id}.* not {other.id}"):
        verify(io.BytesIO(export(engine, run="batch")), [other])


@pytest.mark.parametrize("run", ["batch", "mail", "@tenant"])
def test_a_run_left_out_of_a_period_is_named(engine, run):
    bundle = edited(export(engine, since=START), "records.jsonl", without(f'{{"run":"{run}"'.encode()))
    for each in (bundle, signed_again(engine, bundle)):
        fails(engine, each, f"Run {run} is left out")


@pytest.mark.parametrize(("run", "leaf"), [("batch", 0), ("mail", 1), ("@tenant", 4)])
def test_a_run_cannot_leave_with_its_leaf(engine, run, leaf):
    bundle = export(engine, since=START)
    for name in ("records.jsonl", "leaves.jsonl", "runs.jsonl", "ledger.jsonl"):
        bundle = edited(bundle, name, without(f'"run":"{run}"'.encode()))
    fails(engine, signed_again(engine, bundle), f"leaf {leaf} is left out")


def test_a_later_range_cannot_pass_for_the_period(engine):
    later = export(engine, since=START + 3_600_001)
    widened = signed_again(engine, later, lambda manifest: manifest["period"].update(since=START))
    fails(engine, widened, "leaves before 1 are left out")


def test_a_history_sealed_anew_shows_against_an_earlier_checkpoint(engine, guard):
    kept = checkpoint(engine)
    forget_tree(engine)
    sql(engine, "DELETE FROM runs WHERE id = 'leak'")
    fails(engine, export(engine), "the store has lost sealed records", kept=kept)
    for run in ("padding", "more"):
        look(guard, run)
        assert verified(engine, export(engine))
        fails(engine, export(engine), "did not grow from kept", kept=kept)


def test_a_leaf_with_a_false_time_cannot_hide_those_before_it(engine, guard, clock):
    kept, clock.now = checkpoint(engine), START - 10
    with growing(engine.tenant) as tree:
        tree._time = 0
    look(guard, "decoy")
    engine.act(Seal(), ADMIN)
    assert verified(engine, export(engine, since=START)).runs.count == 0
    fails(engine, export(engine, since=START), "seals leaves of the period", kept=kept)


def allow_the_held_call(records, links):
    del records[5]["matches"], records[5]["request"], links[6:]
    records[5]["decision"] = "allow"


def drop_the_answer(records, links):
    del links[7]


def drop_the_request(records, links):
    del links[6:]


def invent_a_payment(records, links):
    call = records[1]["call"] | {"operation": "op_1"}
    found = {
        "operation": "op_1",
        "event": "found_present",
        "was": "unknown",
        "status": "present",
        "call": call,
    }
    links.append(links[0] | {"record": {"kind": "outcome", **found}})


SUM = "context.run.unreviewed.pay.numericSums.amount"
FORGERIES = [
    (allow_the_held_call, r"Record 6 .* says allow, and the rules give require_approval \(run-budget\)"),
    (drop_the_answer, r"Record 8 .* says allow .* the rules give require_approval"),
    (drop_the_request, "Record 7 .* missing"),
    (lambda r, _: r[3]["evaluated"].update({SUM: 1}), "Record 4 .* is 1, and the records give 85.25"),
    (lambda r, _: r[1]["call"].pop("key"), "Record 2 .* otherwise than the rulebook declares pay"),
    (lambda r, _: r[1].pop("call"), "Record 2 .* does not fit its gate"),
    (lambda r, _: r[1]["call"]["numbers"].update(other=1), "Record 2 .* cannot follow"),
    (lambda r, _: r[6]["matches"][0].pop("approvers"), "Record 7 .* not the request"),
    (lambda r, _: r[7]["actor"].update(name="mallory"), "Record 8 .* mallory may not answer"),
    (
        lambda r, _: r[7]["actor"].update(name="carol", groups=["payments"]),
        "Record 8 .* the run acts for them",
    ),
    (lambda r, _: r[7].update(expiresAt=2**50), "Record 8 .* for longer"),
    (lambda r, _: r[2].update(status="absent"), "Record 3 .* breaks the life cycle"),
    (lambda r, _: r[4].update(ticket=2), "Record 5 .* not in flight"),
    (invent_a_payment, "Record 13 .* was not admitted"),
    (lambda r, _: r[0].update(tenant="other"), "Record 1 .* in its tenant"),
    (lambda r, links: links.append(links[0]), "Record 13 .* starts once"),
]


@pytest.mark.parametrize(("edit", "message"), FORGERIES, ids=[message for _, message in FORGERIES])
def test_a_record_that_is_sealed_and_signed_must_still_follow_from_its_facts(engine, edit, message):
    forget_tree(engine)
    rewrite_run(engine, "batch", edit)
    fails(engine, export(engine, run="batch"), message)


def test_a_rewritten_run_verifies_only_if_nothing_in_it_changed(engine):
    forget_tree(engine)
    rewrite_run(engine, "leak", lambda *_: None)
    assert verified(engine, export(engine, run="leak")).decisions["block"] == 2


def test_a_run_rewritten_in_the_store_fails_against_its_earlier_leaf(engine, guard):
    look(guard, "r")
    engine.act(Seal(), ADMIN)
    look(guard, "r")
    rewrite_run(engine, "r", lambda records, _: records[0].update(principal="dana"))
    fails(engine, export(engine, run="r"), "Record 4 of run r was altered, or the records from 1 on")
