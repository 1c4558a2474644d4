"""What an honest bundle holds."""

import json

import pytest

from runlatch import Blocked
from runlatch.core.errors import InputError, NotFound
from runlatch.engine.operator.evidence import Seal
from runlatch.engine.protocol import Export
from runlatch.evidence.findings import LISTED
from runlatch.sdk.evidence_report import render_report
from tests.evidence.story import (
    ADMIN,
    CONFIG,
    SECRETS,
    done,
    export,
    held,
    look,
    on_both_stores,
    pay,
    unpacked,
    verified,
)
from tests.support import Clock, answer, make_guard

START, HOUR = Clock().now, 3_600_000


def runs_of(found):
    return [summary.run for summary in found.runs.first]


def test_a_runs_bundle_holds_its_whole_arc(engine):
    bundle = export(engine, run="batch")
    found, files = verified(engine, bundle), unpacked(bundle)
    assert (found.records, found.decisions) == (12, {"allow": 4, "require_approval": 1})
    [review] = found.reviews.first
    assert (review.answer.record.actor.name, review.asked.call.numbers) == ("alice", {"amount": 30})
    final = json.loads(files["runs.jsonl"])
    assert (final["status"], final["facts"]["tools"]["pay"]["numericSums"]) == (
        "completed",
        {"amount": 115.25},
    )
    assert [json.loads(line)["record"] for line in files["ledger.jsonl"].splitlines()] == [2, 4, 6, 9]
    assert json.loads(files["rulebooks.jsonl"])["approvers"] == {"payments": ["alice"]}
    assert not any(b'"mail"' in data for data in files.values())


def test_a_bundle_holds_no_payload_or_secret(engine, tmp_path):
    bundle = export(engine)
    everything = b"".join(unpacked(bundle).values()).decode() + render_report(verified(engine, bundle))
    keys = [path.read_text().strip() for path in tmp_path.rglob("*.key")]
    assert len(keys) == 2
    assert [secret for secret in (*SECRETS, *keys, str(tmp_path)) if secret in everything] == []


def test_it_lists_what_was_only_attested(engine):
    assert verified(engine, export(engine, run="leak")).attested.keys() == {"calls", "provenance"}
    attested = verified(engine, export(engine)).attested
    assert (attested["content"], attested["reviewers"], attested["suspensions"]) == (1, 2, 3)
    assert attested["windows"] > 0


@pytest.mark.parametrize(
    ("since", "until", "runs"),
    [
        (None, None, ["batch", "mail", "leak", "slow"]),
        (START + HOUR, START + 2 * HOUR, ["mail"]),
        (START + HOUR, START + 2 * HOUR + 1, ["mail", "leak"]),
        (START + HOUR + 1, None, ["leak", "slow"]),
        (None, START + 1, ["batch"]),
        (START + 9 * HOUR, None, []),
    ],
)
def test_a_period_holds_the_runs_that_were_active_in_it(engine, since, until, runs):
    assert runs_of(verified(engine, export(engine, since=since, until=until))) == runs


@on_both_stores
def test_a_run_that_crosses_a_periods_edges_comes_whole(guard, clock):
    for _ in range(5):
        look(guard, "long")
        look(guard, f"short-{clock.now}")
        guard.engine.act(Seal(), ADMIN)
        clock.advance(3600)
    found = verified(guard.engine, export(guard.engine, since=START + 2 * HOUR, until=START + 3 * HOUR))
    assert [(run.run, run.calls) for run in found.runs.first] == [
        ("long", 5),
        (f"short-{START + 2 * HOUR}", 1),
    ]


def test_a_clock_that_steps_back_loses_no_run(guard, clock):
    for run, seconds in (("early", 3600), ("late", -1800), ("between", 0)):
        look(guard, run)
        guard.engine.act(Seal(), ADMIN)
        clock.advance(seconds)
    assert runs_of(verified(guard.engine, export(guard.engine, since=START + 1))) == ["late", "between"]


def test_an_empty_store_has_an_empty_period(guard):
    assert verified(guard.engine, export(guard.engine, since=START)).records == 0


def test_a_run_is_derived_again_under_each_rulebook_that_it_met(tmp_path, clock):
    with make_guard(tmp_path, CONFIG.replace("[secret_read, external]", "[look, external]"), clock) as guard:
        run = guard.run(run_id="r")
        run.call("secret_read", {}, done)
        request = held(lambda: pay(run, 500))
    with make_guard(tmp_path, CONFIG.replace("[alice]", "[dana]"), clock) as guard:
        answer(guard, request, "dana")
    with make_guard(tmp_path, CONFIG, clock) as guard:
        with pytest.raises(Blocked, match="A secret was read"):
            guard.run(run_id="r").call("send", {"to": "a@acme.example"}, done)
        assert len(verified(guard.engine, export(guard.engine, run="r")).rulebooks) == 2


def test_a_store_in_memory_has_a_key_too(tmp_path):
    with make_guard(tmp_path, f"{CONFIG}store: ':memory:'") as guard:
        look(guard, "r")
        assert runs_of(verified(guard.engine, export(guard.engine, run="r"))) == ["r"]
    assert list(tmp_path.rglob("*.key")) == []


def test_records_after_the_start_of_an_export_wait_for_the_next(guard):
    look(guard, "r")
    chunks = guard.engine.export(Export(run="r"))
    look(guard, "r")
    assert verified(guard.engine, b"".join(chunks)).runs.first[0].calls == 1
    assert verified(guard.engine, export(guard.engine, run="r")).runs.first[0].calls == 2


def test_a_refusal_comes_before_the_first_chunk(engine):
    with pytest.raises(NotFound, match="no run bach"):
        engine.export(Export(run="bach"))
    with pytest.raises(InputError, match="must end after"):
        engine.export(Export(since=5, until=5))


def test_the_report_names_categories_and_keeps_text_as_text(engine, guard):
    look(guard, "<script>alert(1)</script>")
    page = render_report(verified(engine, export(engine)))
    assert "ASI02 Tool Misuse and Exploitation" in page
    assert "Checked &lt;b&gt;twice&lt;/b&gt;." in page
    assert "<script" not in page


def test_the_report_of_many_runs_says_that_it_is_cut(guard):
    for number in range(LISTED + 1):
        look(guard, f"run-{number}", calls=0)
    page = render_report(verified(guard.engine, export(guard.engine)))
    assert f"The first {LISTED} of {LISTED + 1}." in page
