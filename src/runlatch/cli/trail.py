"""`runlatch runs` and `runlatch show`: the audit trail."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from runlatch.cli.options import config_option, json_option
from runlatch.cli.output import (
    PAGE,
    SCREENFUL,
    Styled,
    ago,
    limit_option,
    paragraph,
    print_json,
    print_table,
    say,
    say_if_cut,
    swept_engine,
    wrapped,
)
from runlatch.core.text import describe_facts, moment, timestamp

if TYPE_CHECKING:
    from runlatch.core.records import Link
    from runlatch.engine.operator.trail import RunRow, Timeline
    from runlatch.engine.protocol import Engine

_STATUSES = ("open", "paused", "completed", "interrupted", "blocked", "rejected")
_VERB_WIDTH = 12


@click.command()
@config_option
@json_option
@limit_option
@click.option("--agent", metavar="NAME", help="Only this agent's.")
@click.option("--status", type=click.Choice(_STATUSES), help="Only those with this status.")
def runs(as_json: bool, limit: int | None, agent: str | None, status: Any) -> None:
    """List runs, the newest first."""
    from runlatch.engine.operator.trail import ListRuns
    from runlatch.sdk.describe import tone_of

    engine = swept_engine()

    def every() -> Iterator["RunRow"]:
        before = None
        while page := engine.query(ListRuns(agent=agent, status=status, before=before, limit=PAGE)):
            yield from page
            before = page[-1].cursor

    rows = every()
    if as_json:
        return print_json(islice(rows, limit))
    if not (shown := list(islice(rows, limit or SCREENFUL))):
        return say("No run matches." if agent or status else "There are no runs yet.")
    print_table(
        ["run", "agent", "status", "calls", "stops", "active"],
        [
            [
                *(row.id, row.agent),
                Styled(row.status, "" if row.status == "open" else tone_of(row.status)),
                *(row.calls, row.stops, ago(row.updated_at)),
            ]
            for row in shown
        ],
    )
    say_if_cut(rows)


@click.command()
@config_option
@json_option
@click.argument("run")
def show(as_json: bool, run: str) -> None:
    """Show a run's timeline and its facts.

    The run @tenant holds the suspensions, triggers and incidents.
    """
    from runlatch.engine.operator.trail import ShowRun

    engine = swept_engine()
    timeline = engine.query(ShowRun(run=run, limit=PAGE))
    if as_json:
        return print_json(_links(engine, timeline))
    _heading(timeline.run)
    _records(_links(engine, timeline), width=len(str(timeline.run.records)))
    _facts(timeline.facts)


def _links(engine: "Engine", first: "Timeline") -> Iterator["Link"]:
    """Every record that the run had at the first page, so that a busy run's listing ends."""
    from runlatch.engine.operator.trail import ShowRun

    links = first.links
    while links:
        yield from links
        if (left := first.run.records - links[-1].seq) <= 0:
            return
        links = engine.query(ShowRun(run=first.run.id, after=links[-1].seq, limit=min(left, PAGE))).links


def _heading(run: "RunRow") -> None:
    from runlatch.sdk.describe import counted

    say(
        Styled(f"Run {run.id}", "bold"),
        f" is {run.status}: {counted(run.calls, 'call')}, {counted(run.stops, 'stop')}",
    )
    say(Styled(f"Started {timestamp(run.started_at)}. Times are UTC.", "dim"))
    say()


def _records(links: Iterator["Link"], width: int) -> None:
    from runlatch.sdk.describe import describe_links

    day = None
    for link, line in describe_links(links):
        at = moment(link.at)
        if day not in (None, at.date()):
            say(Styled(str(at.date()), "dim"))
        day, stamp = at.date(), f"{link.seq:>{width}}  {at:%H:%M:%S}  "
        margin = len(stamp) + _VERB_WIDTH + 1
        first, *rest = wrapped(line.text, margin)
        say(Styled(stamp, "dim"), Styled(f"{line.verb:{_VERB_WIDTH}} ", line.tone), first)
        for more in rest:
            say(" " * margin, more)
        for detail in line.details:
            paragraph(detail, indent=len(stamp) + 2, tone="dim")


def _facts(facts: dict[str, Any]) -> None:
    lines = []
    for group in ("tools", "labels"):
        for key, tally in facts.get(group, {}).items():
            for measure, value in tally.items():
                named = value if isinstance(value, dict) else {"": value}
                lines += [
                    describe_facts({f"{group}.{key}.{measure}.{n}".rstrip("."): v}) for n, v in named.items()
                ]
    if lines:
        say()
        say(Styled("Facts", "bold"), Styled(" of the completed calls", "dim"))
        for line in lines:
            paragraph(line, indent=2)
