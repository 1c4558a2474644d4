"""The console's queries, on both stores."""

from contextlib import closing

import pytest

from runlatch.engine.operator import explain, policies, search
from runlatch.engine.operator.counts import Counts, ShowCounts
from tests.console.scenes import CONFIG, held_payment, lose_a_reply, pay
from tests.postgres import database
from tests.support import Clock, make_guard


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def engine(request, tmp_path_factory):
    """Two tenants take turns on one store."""
    folder, clock = tmp_path_factory.mktemp("queries"), Clock()
    text = CONFIG + (f"store: {database()}\n" if request.param == "postgresql" else "")
    other, guard = make_guard(folder, f"{text}tenant: other\n", clock), make_guard(folder, text, clock)
    with closing(other.engine), closing(guard.engine):
        for name in ("one", "two"):
            held_payment(other, f"foreign-{name}")
            held_payment(guard, name)
            clock.advance(1)
        with guard.run(agent="long", run_id="long") as run:
            run.call("read_mail", {}, lambda: "Hello")
            for number in range(10):
                pay(run, 77, f"Größe-{number}")
            lose_a_reply(run)
        yield guard.engine


def found(engine, **filters):
    query, places = search.SearchRecords(**filters), []
    while True:
        page = engine.query(query)
        places += [(each.link.run, each.link.seq) for each in page.found]
        if page.next is None:
            return places
        query.before = page.next


@pytest.mark.parametrize(
    ("filters", "runs"),
    [
        ({"text": "GRÖSSE-3 pay"}, ["long"]),
        ({"text": "foreign"}, []),
        ({"text": "prev"}, []),
        ({"show": "held"}, ["two", "one"]),
        ({"show": "reviews", "agent": "one"}, ["one"]),
        ({"rule": "cap", "run": "two"}, ["two"]),
        ({"rule": "cap", "run": "foreign-one"}, []),
        ({"rule": "cap", "until": Clock().now + 1}, ["one"]),
        ({"text": "first", "since": Clock().now + 1}, ["two"]),
        ({"show": "shadow", "tool": "pay"}, ["long"] * 10),
    ],
)
def test_a_search_finds_what_fits_in_its_own_tenant(engine, filters, runs):
    assert [run for run, _ in found(engine, **filters)] == runs


@pytest.mark.parametrize("filters", [{}, {"text": "pay"}, {"show": "warned"}, {"show": "outcomes"}])
def test_pages_of_any_size_give_each_record_once(engine, filters, monkeypatch):
    whole = found(engine, **filters)
    assert len(whole) == len(set(whole)) > 10
    for batch, work, limit in ((3, 1, 100), (2, 10**6, 3), (7, 60, 100)):
        monkeypatch.setattr(search, "BATCH", batch)
        monkeypatch.setattr(search, "PAGE_WORK", work)
        assert found(engine, **filters, limit=limit) == whole


def test_totals_are_what_the_rules_saw_and_a_sample_keeps_the_stops(engine, monkeypatch):
    monkeypatch.setattr(explain, "SAMPLES", 2)
    path = "context.run.unreviewed.pay.numericSums.amount"
    points = engine.query(explain.ShowTotals(run="one")).points[path]
    assert [(point.value, point.stop) for point in points] == [(600, None), (1100, "require_approval")]
    monkeypatch.setattr(explain, "SAMPLE_SIZE", 1)
    sample = engine.query(explain.ShowTotals(run="one"))
    assert sample.sampled and sample.points[path] == points[1:]


def test_a_chain_names_the_earlier_calls(engine):
    [cause] = engine.query(explain.ShowChain(run="one")).causes
    assert cause.link.record.call.values == {"invoice": ("first",)}
    [cause] = engine.query(explain.ShowChain(run="long")).causes
    assert (cause.link.record.call.tool, cause.roles) == ("read_mail", ["step 1 of read_then_pay"])


def test_counts_are_the_tenants_own(engine, monkeypatch):
    assert engine.query(ShowCounts()) == Counts(requests=2, unsettled=1, incidents=1, suspensions=0)
    hits = engine.query(policies.ShowPolicies()).hits
    assert {rule: (each.enforced, each.shadow) for rule, each in hits.items()} == {
        "cap": (2, 0),
        "in-order": (11, 0),
        "trial": (0, 10),
    }
    monkeypatch.setattr(policies, "COUNTED_MATCHES", 22)
    cut = engine.query(policies.ShowPolicies())
    assert cut.cut_at and cut.hits["cap"].enforced == 1
