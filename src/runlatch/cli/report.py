"""`runlatch report`: stops, would-be stops and time to review."""

from typing import TYPE_CHECKING

import click

from runlatch.cli.options import config_option, json_option
from runlatch.cli.output import Styled, print_json, print_table, say, swept_engine, when

if TYPE_CHECKING:
    from runlatch.engine.operator.report import ReportRow


@click.command()
@config_option
@json_option
@click.option(
    "--since", type=when, metavar="TIME", help="From this time: a date or time (UTC), or an age such as 7d."
)
@click.option("--agent", metavar="NAME", help="Only this agent.")
def report(as_json: bool, since: int | None, agent: str | None) -> None:
    """Count stops, would-be stops and reviews, by rule and agent.

    In JSON, a row whose rule or agent is null stands for all of them.
    """
    from runlatch.engine.operator.report import ShowReport
    from runlatch.sdk.describe import counted

    found = swept_engine().query(ShowReport(since=since, agent=agent))
    if as_json:
        return print_json([found.total, *found.by_rule, *found.by_agent, *found.by_rule_and_agent])
    for heading, rows in (("rule", found.by_rule), ("agent", found.by_agent)):
        _stops(heading, rows)
    for heading, rows in (("rule", found.by_rule), ("agent", found.by_agent)):
        _reviews(heading, [row for row in rows if row.median_review_ms is not None])
    total = found.total
    would = total.would_hold + total.would_block
    parts = [
        counted(total.held + total.blocked, "stop"),
        f"{counted(would, 'would-be stop')} in shadow mode",
        counted(total.warned, "warning"),
        counted(total.approved + total.rejected, "review"),
    ]
    say(Styled(f"{', '.join(parts)}.", "bold"))


def _stops(heading: str, rows: list["ReportRow"]) -> None:
    if not rows:
        return
    columns = ["blocked", "held", "warned"]
    columns += [
        name for name in ("would_block", "would_hold", "would_warn") if any(getattr(r, name) for r in rows)
    ]
    print_table(
        [*(name.replace("_", " ") for name in columns), heading],
        [[*(getattr(row, name) for name in columns), row.rule or row.agent] for row in rows],
    )
    say()


def _reviews(heading: str, rows: list["ReportRow"]) -> None:
    from runlatch.sdk.describe import duration

    if not rows:
        return
    print_table(
        ["approved", "rejected", "median", "longest", f"reviews by {heading}"],
        [
            [
                *(row.approved, row.rejected),
                *(duration(time or 0) for time in (row.median_review_ms, row.longest_review_ms)),
                row.rule or row.agent,
            ]
            for row in rows
        ],
    )
    say()
