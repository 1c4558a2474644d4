"""Every operator's query gives the same answer on a SQLite store and on its copy in PostgreSQL."""

from contextlib import closing
from typing import get_args

from msgspec.structs import fields as fields_of
from msgspec.structs import replace

from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.catalog import QUERIES
from runlatch.engine.operator.ledger import ListLedger
from runlatch.engine.operator.reviews import ListRequests
from runlatch.engine.operator.search import Show
from runlatch.store.move import move_store
from tests.evidence import story
from tests.postgres import database
from tests.support import Clock, make_guard


def variants(kind, request):
    """The query with what it requires, and then with each filter in turn."""
    values = {
        "run": ["batch", "mail"],
        "request": [request],
        "agent": ["clerk"],
        "tool": ["pay"],
        "rule": ["no-leak"],
        "text": ["BENE 100%_\\", "a\0b", "bene"],
        "show": get_args(Show),
        "since": [1, 2**62],
        "until": [2**62],
        "before": [] if kind is ListLedger else [2**62, 1],
        "seq": [4],
        "limit": [1],
        "status": [None],
        "resolved": [True],
        "outcome": ["unsettled"],
    }
    fields = [field for field in fields_of(kind) if field.name in values]
    plain = kind(**{field.name: values[field.name][0] for field in fields if field.required})
    return [
        plain,
        *(replace(plain, **{field.name: value}) for field in fields for value in values[field.name]),
    ]


def test_every_query_answers_alike(tmp_path):
    clock, url = Clock(), database()
    with make_guard(tmp_path, story.CONFIG, clock) as guard:
        story.play(guard, clock)
        request = guard.engine.query(ListRequests(status=None, run="batch"))[0].id
        queries = [query for kind in QUERIES for query in variants(kind, request)]
        expected = [guard.engine.query(query) for query in queries]
        config = guard.engine.tenant.config
    move_store(config.store, url)
    with closing(LocalEngine(replace(config, store=url), clock=clock)) as moved:
        for query, answer in zip(queries, expected, strict=True):
            assert moved.query(query) == answer, query
    assert sum(map(bool, expected)) > 50
