"""The runs, one run's timeline, and the search of the audit trail."""

from collections.abc import Iterator
from typing import Any, get_args

from starlette.responses import Response
from starlette.routing import Route

from runlatch.core.errors import InputError
from runlatch.core.records import TENANT_RUN
from runlatch.core.state import RunStatus
from runlatch.engine.operator.containment import Kill
from runlatch.engine.operator.explain import ShowChain, ShowTotals
from runlatch.engine.operator.search import SearchRecords, Show
from runlatch.engine.operator.trail import ListRuns, ShowRun
from runlatch.server.console.charts import charts, gauges, label
from runlatch.server.console.drawing import draw
from runlatch.server.console.forms import PAGE, message, period, trimmed
from runlatch.server.visits import Visit, page

RECORDS = 100  # on a page of a timeline


@page()
async def runs(visit: Visit) -> Response:
    given = trimmed(visit.request.query_params)
    rows = await visit.ask(message(ListRuns, given, "agent", "status", "before", limit=PAGE + 1))
    return await draw(visit, "runs.html", rows=rows[:PAGE], rest=rows[PAGE:], statuses=get_args(RunStatus))


def _flat(path: str, facts: Any) -> Iterator[tuple[str, Any]]:
    if type(facts) is not dict:
        yield path, facts
        return
    for name, value in facts.items():
        yield from _flat(f"{path}.{name}", value)


@page()
async def run(visit: Visit) -> Response:
    """The run is a parameter, because its id may hold slashes and dots. `at` is a record to show."""
    given = visit.request.query_params
    if not given.get("id"):
        raise InputError("Choose a run from the list of runs.")
    at = message(ShowRun, {"after": given.get("at", "")}, "after", run=given["id"])
    after = max(at.after - 1, 0) // RECORDS * RECORDS
    timeline = await visit.ask(ShowRun(run=at.run, after=after, limit=RECORDS))
    chain = await visit.ask(message(ShowChain, {"seq": given.get("explain", "")}, "seq", run=at.run))
    totals = await visit.ask(ShowTotals(run=at.run))
    return await draw(
        visit,
        "run.html",
        timeline=timeline,
        after=after,
        size=RECORDS,
        chain=chain,
        charts=await visit.run(charts, totals),
        sampled=totals.sampled,
        gauges=gauges,
        label=label,
        facts=list(_flat("run", timeline.facts)),
        may_kill=visit.may(Kill) and at.run != TENANT_RUN,
    )


@page()
async def audit(visit: Visit) -> Response:
    given = trimmed(visit.request.query_params)
    fields = ("text", "show", "agent", "run", "tool", "rule", "before")
    found = await visit.ask(message(SearchRecords, given, *fields, **period(given), limit=PAGE))
    return await draw(visit, "audit.html", page=found, kinds=get_args(Show), size=PAGE)


routes = [Route("/runs", runs), Route("/run", run), Route("/audit", audit)]
