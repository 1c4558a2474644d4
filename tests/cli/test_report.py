import pytest

from tests.support import Clock, answer, make_guard


@pytest.fixture
def week(desk):
    """Two agents' stops and reviews on 1 January 2020, and a warning a week later."""
    clock = Clock()
    clock.now = 1_577_836_800_000
    desk.guard.close()
    desk.guard = make_guard(desk.folder, (desk.folder / "runlatch.yaml").read_text(), clock)
    desk.call("pay", amount=60)
    for amount, minutes, approved in ((41, 2, True), (42, 10, False), (43, 30, True)):
        request = desk.call("pay", amount=amount).request_id
        clock.advance(minutes * 60)
        answer(desk.guard, request, approved=approved)
    desk.call("pay", run="r2", agent="other", amount=200, country="xx")
    desk.call("probe", run="r2", agent="other")
    clock.advance(7 * 86_400)
    desk.call("peek")
    return desk


def counts(rows):
    return {
        (row.pop("rule"), row.pop("agent")): {name: value for name, value in row.items() if value}
        for row in rows
    }


def test_report_counts_by_rule_and_agent(week):
    rows = counts(week.rows("report"))
    reviews = {"approved": 2, "rejected": 1, "medianReviewMs": 600_000, "longestReviewMs": 1_800_000}
    assert rows["cap", "payer"] == {"held": 3, **reviews}
    assert rows["cap", None] == {"held": 4, **reviews}
    assert rows["trial", None] == {"wouldBlock": 2}
    assert rows[None, None] == {"held": 4, "blocked": 1, "warned": 1, "wouldBlock": 2, **reviews}


def test_a_call_that_two_rules_hold_is_one_stop(week):
    rows = counts(week.rows("report", "--agent", "other"))
    assert rows["cap", "other"] == rows["abroad", "other"] == {"held": 1}
    assert rows[None, None] == {"held": 1, "blocked": 1, "wouldBlock": 1}


def test_the_screen_has_shadow_counts_and_review_times(week):
    screen = " ".join(week("report").split())
    assert "0 0 0 2 trial" in screen
    assert "2 1 10m 30m cap" in screen
    assert screen.endswith("5 stops, 2 would-be stops in shadow mode, 1 warning, 3 reviews.")


def test_since_takes_a_date_or_an_age(week):
    assert counts(week.rows("report", "--since", "2020-01-05"))[None, None] == {"warned": 1}
    assert week("report", "--since", "1h").startswith("0 stops")
    assert "such as 24h" in week("report", "--since", "01/02/2020", status=2)
