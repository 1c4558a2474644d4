from datetime import UTC, datetime
from decimal import Decimal
from typing import get_args

from runlatch.cli import trail
from runlatch.core.state import RunStatus


def test_runs_lists_the_newest_first_across_pages(desk, monkeypatch):
    monkeypatch.setattr(trail, "PAGE", 2)
    for number in range(5):
        desk.call("fetch", run=f"r{number}", agent="odd" if number % 2 else "even")
    assert [row["id"] for row in desk.rows("runs")] == ["r4", "r3", "r2", "r1", "r0"]
    assert [row["id"] for row in desk.rows("runs", "--agent", "odd")] == ["r3", "r1"]
    assert "There are more" in desk("runs", "-n", 4)
    assert "There are more" not in desk("runs", "-n", 5)


def test_runs_takes_every_status():
    [status] = [option for option in trail.runs.params if option.name == "status"]
    assert set(status.type.choices) == set(get_args(RunStatus))


def test_json_has_every_field_exact_numbers_and_real_times(desk):
    desk.call("pay", amount=Decimal("0.100000000000000000001"))
    [run] = desk.rows("runs")
    assert run["principal"] is None
    assert abs(datetime.now(UTC) - datetime.fromisoformat(run["startedAt"])).total_seconds() < 180
    assert '"numbers":{"amount":0.100000000000000000001}' in desk("show", "r1", "--json")


def test_show_pages_through_every_record(desk):
    for _ in range(600):
        desk.call("pay", amount=0)
    assert [row["seq"] for row in desk.rows("show", "r1")] == list(range(1, 1202))
    screen = desk("show", "r1")
    assert screen.count("completed    pay") == 600
    assert "tools.pay.calls = 600" in screen


def test_show_tells_the_story_of_a_hold(desk):
    request = desk.call("pay", amount=120).request_id
    desk("approve", request, "--as", "alice", "--more", 2, "-m", "Known supplier.")
    desk.call("pay", amount=120)
    screen = " ".join(desk("show", "r1").split())
    for part in (
        "held pay amount=120",
        "run.unreviewed.pay.numericSums.amount = 120",
        "rule trial (shadow: would block)",
        f"requested {request} of finance",
        f"approved {request} by alice (unauthenticated) with headroom for 2 more calls Known supplier.",
        "rule cap: covered by the approval",
        f"spends {request}",
    ):
        assert part in screen


def test_a_long_id_is_whole_and_markup_stays_text(desk):
    name = "[red]" + "x" * 200
    desk.call("fetch", run=name)
    assert name in desk("runs")


def test_an_unknown_run_is_bad_input(desk):
    assert "There is no run nope" in desk("show", "nope", status=2)
    assert "no runs yet" in desk("runs")
