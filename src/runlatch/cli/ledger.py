"""`ledger check`, `ledger list` and `reconcile`."""

import csv
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from runlatch.cli.options import actor_option, config_option, json_option
from runlatch.cli.output import (
    Cell,
    Styled,
    as_data,
    get_actor,
    get_engine,
    paragraph,
    print_json,
    print_table,
    say,
    swept_engine,
    when,
)
from runlatch.core.ledger import BOUNDARIES, Disposition, Effect, assess
from runlatch.core.ledger_entries import Fate, LedgerEntry
from runlatch.core.lifecycle import HAPPENED
from runlatch.core.text import printable, timestamp

if TYPE_CHECKING:
    from runlatch.engine.protocol import Engine

SHOWN_BY_DEFAULT = 50

_FORMULA = re.compile(r"(^|;)(?=[ \"]*[=+@\uff1d\uff0b\uff0d\uff20-])")
_FATES = [fate for part in get_args(Fate) for fate in get_args(part)]
_COLUMNS = [
    *("at", "operation", "run", "seq", "agent", "tool", "decision", "reasonCodes", "outcome", "readBack"),
    *("disposition", "repair", "review.request", "review.status", "review.reviewers", "receipt"),
    *(f"boundaries.{name}" for name in BOUNDARIES),
    "row.environment",
    *(f"row.action.{name}" for name in ("effect", "audience", "requiredScopes")),
    *(f"row.credential.{name}" for name in ("reference", "subject", "task", "issuer", "audience")),
    *(f"row.credential.{name}" for name in ("environment", "expiresAt", "shared", "revocation", "scopes")),
    "row.instruction.provenance",
    *(f"row.impact.{name}" for name in ("resource", "maxChanges", "changes", "maxRecords", "records")),
    *("row.impact.reversible", "row.impact.rollbackOwner", "row.retry.idempotent"),
    *("row.retry.previous.operationId", "row.evidence.method", "row.evidence.location"),
]
_THEN = {
    "present": "The same call now gets AlreadyDone.",
    "absent": "The same call may run again.",
    "partial": "The same call stays refused. Finish or undo it by hand, then reconcile it again.",
    "unknown": "The same call stays refused.",
}


@click.group()
@config_option
def ledger() -> None:
    """Check threat ledger rows, or list the live ones."""


def _disposition(disposition: str | None, undeclared: int = 0) -> Styled:
    if disposition != "proceed":
        return Styled(disposition or "unchecked", "hold" if disposition == "review_instruction" else "stop")
    return Styled(f"proceed ({undeclared} undeclared)", "note") if undeclared else Styled("proceed", "good")


@ledger.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def check(file: Path, as_json: bool) -> None:
    """Judge the rows in a JSON, JSON Lines or YAML file. Exits with 1 unless all proceed."""
    from runlatch.config.ledger_rows import read_rows

    judged = [(row.id, assess(row)) for row in read_rows(file, datetime.now(UTC))]
    counts = Counter(finding.disposition for _, finding in judged)
    if as_json:
        print_json({"id": name, "disposition": f.disposition, "repair": f.repair} for name, f in judged)
    else:
        rows = [(name, _disposition(finding.disposition), finding.repair) for name, finding in judged]
        print_table(("row", "disposition", "repair"), rows)
        say()
        print_table(
            (), [(counts[each], _disposition(each)) for each in get_args(Disposition) if counts[each]]
        )
        say(f"{counts['proceed']:,} of {len(judged):,} may proceed.")
    sys.exit(0 if counts["proceed"] == len(judged) else 1)


def _entries(engine: "Engine", filters: dict[str, Any], limit: int | None) -> Iterator[LedgerEntry]:
    from runlatch.engine.operator.ledger import ListLedger

    query = ListLedger(**filters, limit=min(limit or 1000, 1000))
    while True:
        page = engine.query(query)
        yield from page.entries
        if page.next is None:
            return
        query.before = page.next


@ledger.command("list")
@click.option("--run", metavar="ID", help="Only this run.")
@click.option("--agent", metavar="NAME", help="Only this agent.")
@click.option("--tool", metavar="NAME", help="Only this tool.")
@click.option(
    "--disposition",
    type=click.Choice(get_args(Disposition)),
    metavar="NAME",
    help=f"One of {', '.join(get_args(Disposition))}.",
)
@click.option(
    "--outcome",
    type=click.Choice(["unsettled", *_FATES]),
    metavar="NAME",
    help=f"unsettled, for the writes that wait for a look-up or a person, or one of {', '.join(_FATES)}.",
)
@click.option(
    "--since", type=when, metavar="TIME", help="From this time: a date or time (UTC), or an age such as 24h."
)
@click.option("--until", type=when, metavar="TIME", help="Before this time.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"At most this many. Default: {SHOWN_BY_DEFAULT} in a table, and all in JSON or CSV.",
)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@config_option
def list_rows(limit: int | None, as_json: bool, as_csv: bool, **filters: Any) -> None:
    """List the live rows, the newest first.

    Every write has one, and so has every read with a `ledger:` block.
    """
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")
    limit = limit and min(limit, sys.maxsize - 1)
    if as_json or as_csv:
        (print_json if as_json else _print_csv)(islice(_entries(swept_engine(), filters, limit), limit))
        return
    limit = limit or SHOWN_BY_DEFAULT
    entries = list(islice(_entries(swept_engine(), filters, limit + 1), limit + 1))
    if not entries:
        is_filtered = any(value is not None for value in filters.values())
        say("No ledger rows fit." if is_filtered else "The ledger has no rows yet.")
        return
    _print_entries(entries[:limit])
    if len(entries) > limit:
        say(Styled("There are older rows. Raise --limit, or use --json or --csv for all.", "dim"))


def _print_entries(entries: list[LedgerEntry]) -> None:
    """Two or three lines a row, so that a narrow terminal shows all of it."""
    for entry in entries:
        undeclared = list(entry.boundaries.values()).count("undeclared")
        tone = "stop" if entry.outcome in ("blocked", "unknown", "partial") else "bold"
        head: list[Cell] = [Styled(timestamp(entry.at), "dim"), "  ", Styled(entry.tool, "bold"), "  "]
        say(*head, Styled(entry.outcome, tone), "  ", _disposition(entry.disposition, undeclared))
        facts = [entry.operation, f"agent {entry.agent}", f"run {entry.run}"]
        if entry.row.impact is not None and entry.row.impact.resource:
            facts.append(entry.row.impact.resource)
        if entry.read_back:
            facts.append(f"read-back {entry.read_back}")
        if (review := entry.review) is not None:
            by = f" ({', '.join(review.reviewers)})" if review.reviewers else ""
            facts.append(f"review {review.request} {review.status}{by}")
        if entry.disposition == "proceed" and entry.reason_codes:
            facts.append(" ".join(entry.reason_codes))
        paragraph(", ".join(facts), 2, "dim")
        if entry.repair:
            paragraph(entry.repair, 2)
    if any(entry.unsettled and entry.outcome != "in_flight" for entry in entries):
        say()
        say("Settle a write with: runlatch reconcile OPERATION --effect present|absent|partial")


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    if isinstance(value, list):
        value = " ".join(value)
    elif isinstance(value, datetime):
        value = f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    text = printable("" if value is None else str(value).lower() if isinstance(value, bool) else str(value))
    # A spreadsheet runs a cell that starts like a formula, and may split one at a semicolon first.
    return _FORMULA.sub(r"\1'", text)


def _print_csv(entries: Iterable[LedgerEntry]) -> None:
    from runlatch.core.values import dig

    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(column.removeprefix("row.") for column in _COLUMNS)
    for data in map(as_data, entries):
        writer.writerow(_cell(dig(data, tuple(column.split(".")))) for column in _COLUMNS)


@click.command()
@click.argument("operation")
@click.option(
    "--effect", required=True, type=click.Choice(get_args(Effect)), help="What you found at the destination."
)
@actor_option
@json_option
@config_option
def reconcile(operation: str, effect: Effect, actor: str | None, as_json: bool) -> None:
    """Say whether a write of unknown outcome took effect."""
    from runlatch.engine.operator.operations import ListUnsettled, Reconcile

    engine, name = get_engine(), operation.strip()
    waiting = engine.query(ListUnsettled()) if effect == "absent" else []
    deadline = next((each.call.deadline for each in waiting if each.call.operation == name), 0)
    status = engine.act(Reconcile(operation=name, effect=effect), get_actor(actor))
    disputed = status in HAPPENED and effect != "present"
    if as_json:
        print_json([{"operation": name, "effect": effect, "status": status, "disputed": disputed}])
    elif disputed:
        paragraph(
            f"{name} was reported done, and it still counts as done. "
            f"Your finding ({effect}) is recorded as an incident: see `runlatch incidents`."
        )
    else:
        paragraph(f"{name} is {effect}. {_THEN[effect]}")
        if time.time() * 1000 < deadline:
            paragraph(f"Its deadline is {timestamp(deadline)}: until then it could still land.", 0, "hold")
    sys.exit(1 if disputed else 0)
