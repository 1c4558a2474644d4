import csv
import io
import json
import random
from contextlib import suppress

import pytest

from runlatch import ApprovalRequired, Refused
from runlatch.engine.operator import ledger, newest
from tests.ledger.rows import entries, reconcile
from tests.postgres import database
from tests.support import answer, runlatch

CONFIG = """
tools:
  look: {effect: read}
  note: {retry: safe}
  pay: {identity: [invoice], receipt: [id], metadata: {run_fact_key: pay, run_fact_numeric_keys: [amount]}}
  send: {targets: [to]}
  search: {effect: read, ledger: {}}
rules:
  - {id: big, when: "action.arguments.amount > 100", decision: block}
"""


def attempt(run, tool, error=None, **arguments):
    def function(**_):
        if error is not None:
            raise error
        return {"id": "p-1"}

    with suppress(Refused, TimeoutError):
        run.call(tool, arguments, function)


@pytest.fixture
def guard(guard_of):
    return filled(guard_of(CONFIG))


def filled(guard):
    run = guard.run(agent="=1+1", run_id="one;@two")
    attempt(run, "look")
    attempt(run, "note")
    attempt(run, "note", TimeoutError())
    attempt(run, "pay", invoice=1, amount=5)
    attempt(run, "pay", invoice=1, amount=6)
    attempt(run, "pay", invoice=2, amount=500)
    attempt(run, "pay", invoice=3, amount="five")
    attempt(run, "pay", TimeoutError(), invoice=4, amount=5)
    attempt(run, "search")
    attempt(run, "stranger")
    return guard


def test_every_write_and_ledger_read_has_a_row_with_its_outcome(guard):
    assert [(entry.tool, entry.outcome, entry.disposition) for entry in reversed(entries(guard))] == [
        ("note", "completed", "proceed"),
        ("note", "failed", "proceed"),
        ("pay", "completed", "proceed"),
        ("pay", "blocked", "reconcile_before_retry"),
        ("pay", "blocked", "proceed"),
        ("pay", "blocked", None),
        ("pay", "unknown", "reconcile_before_retry"),
        ("search", "blocked", "stop_credential"),
        ("stranger", "blocked", "proceed"),
    ]


def test_no_undeclared_or_unchecked_boundary_shows_as_safe(guard):
    for entry in entries(guard, tool="pay"):
        safe = {name for name, state in entry.boundaries.items() if state == "safe"}
        assert safe <= ({"instruction", "retry"} if entry.disposition else set())


def test_a_row_keeps_the_declarations_of_its_time(guard, guard_of):
    assert entries(guard_of("tools: {look: {effect: write}}")) == entries(guard)


def test_tenants_do_not_see_each_other(guard, guard_of):
    assert entries(guard_of("tenant: other\n" + CONFIG)) == []


@pytest.mark.parametrize("on_postgres", [False, True])
def test_each_filter_gives_what_fits_in_the_whole_list(guard_of, on_postgres):
    guard = filled(guard_of(f"store: {database()}\nkey_file: test.key\n" + CONFIG if on_postgres else CONFIG))
    attempt(guard.run(agent="b"), "pay", TimeoutError(), invoice=5, amount=5)
    attempt(guard.run(agent="b"), "pay", invoice=6, amount=5)
    reconcile(guard, entries(guard)[0].operation, "absent")
    everything = entries(guard)
    assert everything[0].disposition == "verify_effect"
    for field in ("agent", "run", "tool", "disposition", "outcome"):
        for value in {getattr(entry, field) for entry in everything} - {None}:
            fitting = [entry for entry in everything if getattr(entry, field) == value]
            assert entries(guard, **{field: value}, limit=2) == fitting


def test_a_review_shows_on_the_calls_that_its_headroom_covers(guard_of):
    guard = guard_of(CONFIG.replace("decision: block", "decision: require_approval"))
    run = guard.run()
    with pytest.raises(ApprovalRequired) as held:
        run.call("pay", {"invoice": 1, "amount": 500}, dict)
    answer(guard, held.value.request_id, more=1)
    for invoice in (1, 2):
        run.call("pay", {"invoice": invoice, "amount": 500}, dict)
    found = [(entry.outcome, entry.review.reviewers) for entry in entries(guard)]
    assert found == [("completed", ("alice",)), ("completed", ("alice",)), ("held", ("alice",))]


def test_an_untracked_write_shows_an_outcome_that_came_much_later(guard_of):
    guard = guard_of(CONFIG)
    run = guard.run()
    slow, _ = run.admit("note", {}), run.admit("note", {})
    for _ in range(30):
        attempt(run, "look")
    run.settle(slow, "done")
    assert [entry.outcome for entry in entries(guard)] == ["in_flight", "completed"]


@pytest.mark.parametrize("seed", range(4))
def test_pages_give_every_row_once_and_newest_first_across_interleaved_runs(
    guard_of, clock, monkeypatch, seed
):
    monkeypatch.setattr(newest, "RUNS_AT_ONCE", 2)
    monkeypatch.setattr(ledger, "PAGE_WORK", 7 * seed + 1)
    guard, rng, written = guard_of(CONFIG, clock), random.Random(seed), []
    for number in range(150):
        clock.advance(rng.choice([0, 0, 1]))
        name, tool = (
            f"run-{number // 12 + rng.choice([0, 1, 2, -number // 12])}",
            rng.choice(["look", "note"]),
        )
        attempt(guard.run(run_id=name), tool)
        written += [(clock.now, name)] * (tool == "note")
    for limit in (1, 7, 1000):
        found = entries(guard, limit=limit)
        assert sorted((entry.at, entry.run) for entry in found) == sorted(written)
        assert len({entry.operation for entry in found}) == len(written)
        assert [entry.at for entry in found] == sorted((at for at, _ in written), reverse=True)
    since, until = written[20][0], written[50][0]
    assert entries(guard, since=since, until=until) == [each for each in found if since <= each.at < until]


def test_csv_cells_stay_text(guard, tmp_path):
    rows = list(csv.DictReader(io.StringIO(runlatch("ledger", "list", "--csv", cwd=tmp_path).stdout)))
    assert len(rows) == 9
    assert (rows[0]["agent"], rows[0]["run"]) == ("'=1+1", "one;'@two")
    assert (rows[-3]["receipt"], rows[-3]["boundaries.credential"]) == ("id=p-1", "undeclared")


def test_a_person_finds_and_settles_an_unknown_write(guard, tmp_path):
    listed = runlatch("ledger", "list", "--outcome", "unsettled", "--since", "1h", "--json", cwd=tmp_path)
    [row] = map(json.loads, listed.stdout.splitlines())
    settled = runlatch("reconcile", row["operation"], "--effect", "absent", "--as", "alice", cwd=tmp_path)
    assert "may run again" in settled.stdout
    assert "could still land" in settled.stdout
    table = runlatch("ledger", "list", "--tool", "pay", "--limit", "1", cwd=tmp_path).stdout
    assert "pay  absent  proceed (4 undeclared)" in table
    assert "older rows" in table
    disputed = runlatch(
        "reconcile", entries(guard, outcome="completed")[0].operation, "--effect", "absent", cwd=tmp_path
    )
    assert (disputed.returncode, "still counts as done" in disputed.stdout) == (1, True)
    assert runlatch("reconcile", "op_0", "--effect", "absent", cwd=tmp_path).returncode == 2
