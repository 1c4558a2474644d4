"""`runlatch requests`, `approve` and `reject`."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from runlatch.cli.options import actor_option, config_option, json_option
from runlatch.cli.output import (
    PAGE,
    SCREENFUL,
    Cell,
    Styled,
    ago,
    get_actor,
    get_engine,
    limit_option,
    newest_first,
    paragraph,
    print_json,
    print_table,
    say,
    say_if_cut,
    swept_engine,
)
from runlatch.core.text import timestamp

if TYPE_CHECKING:
    from runlatch.core.records import Match
    from runlatch.engine.operator.reviews import RequestRow

_STATUSES = ("pending", "approved", "spent", "rejected", "expired", "superseded", "voided", "all")

comment_option = click.option("-m", "--comment", default="", help="Why, for the record.")


@click.command()
@config_option
@json_option
@limit_option
@click.option("--status", type=click.Choice(_STATUSES), default="pending", help="Default: pending.")
@click.option("--run", metavar="ID", help="Only this run's.")
@click.argument("request", required=False)
def requests(as_json: bool, limit: int | None, status: Any, run: str | None, request: str | None) -> None:
    """List the requests that wait for a reviewer, or show one in full."""
    from runlatch.engine.operator.reviews import ListRequests, ShowRequest
    from runlatch.sdk.describe import gate_subject, tone_of

    engine = swept_engine()
    if request is not None:
        row = engine.query(ShowRequest(request=request))
        return print_json([row]) if as_json else _in_full(row)
    wanted = None if status == "all" else status
    rows = newest_first(
        lambda before: engine.query(ListRequests(status=wanted, run=run, before=before, limit=PAGE)),
        "created_at",
    )
    if as_json:
        return print_json(islice(rows, limit))
    if not (shown := list(islice(rows, limit or SCREENFUL))):
        return say(
            f"There are no {f'{wanted} ' if wanted else ''}requests{f' in the run {run}' if run else ''}."
        )
    for row in shown:
        subject = gate_subject(row.gate, row.tool, row.step)
        say(Styled(row.id, "bold"), "  ", Styled(row.status, tone_of(row.status)), f"  {subject}")
        paragraph(f"agent {row.agent}, run {row.run}, {ago(row.created_at)}", indent=2, tone="dim")
        for match in row.matches:
            paragraph(match.reason, indent=2)
        say()
    say_if_cut(rows)
    say("See one in full with: runlatch requests ", shown[0].id)


def _groups(waiting: list[str]) -> str:
    return " and ".join(group or "any reviewer" for group in waiting)


def _section(title: str, rest: str = "") -> None:
    say()
    say(Styled(title, "bold"), rest)


def _in_full(row: "RequestRow") -> None:
    from runlatch.sdk.describe import describe_origin, gate_subject, tone_of, who

    say(Styled(row.id, "bold"), " is ", Styled(row.status, tone_of(row.status)))
    is_live = row.status in ("pending", "approved")
    fields: list[tuple[str, Cell]] = [
        ("holds", gate_subject(row.gate, row.tool, row.step)),
        ("run", row.run),
        ("agent", f"{row.agent}, for {row.principal}" if row.principal else row.agent),
        ("asked", f"{timestamp(row.created_at)} ({ago(row.created_at)})"),
        ("expires", timestamp(row.expires_at) if is_live else ""),
        ("waits for", _groups(row.waiting)),
    ]
    for answer in row.answers:
        more = f", with headroom for {answer.more:,} more" if answer.more else ""
        comment = f": {answer.comment}" if answer.comment else ""
        fields.append(
            ("approved" if answer.approved else "rejected", f"by {who(answer.actor)}{more}{comment}")
        )
    print_table((), [(Styled(name, "dim"), value) for name, value in fields if value], indent=2)
    for match in row.matches:
        _rule(row, match)
    if row.origins:
        _section("Where it came from")
        for origin in row.origins:
            paragraph(describe_origin(origin), indent=2)
    if row.frozen is not None:
        _section("The call" if row.gate == "tool_call" else "The content", " (secrets masked)")
        for line in _frozen_lines(row.frozen):
            say("  ", line)
    if row.status == "pending":
        say()
        say(f"Answer with: runlatch approve {row.id} --as NAME")
        say(f"         or: runlatch reject {row.id} --as NAME")


def _rule(row: "RequestRow", match: "Match") -> None:
    from runlatch.sdk.describe import measures

    _section(f"Rule {match.rule}")
    paragraph(match.reason, indent=2)
    if match.unsure:
        paragraph("It matches for some outcomes of the unconfirmed calls.", indent=2)
    found = measures(match, row.evaluated, row.conditions, row.if_all_approved)
    print_table(
        (),
        [(each.name, Styled(each.value, "bold"), Styled(each.threshold, "dim")) for each in found],
        indent=4,
    )
    if totals := [
        (each.name, Styled(each.if_all_approved, "hold")) for each in found if each.if_all_approved
    ]:
        paragraph("If the run's other open requests were approved too:", indent=2)
        print_table((), totals, indent=4)


def _frozen_lines(frozen: Any) -> list[str]:
    """As JSON, so that no text can pass for another argument. Nothing is cut."""
    import msgspec

    from runlatch.core.values import encode

    return msgspec.json.format(encode(frozen), indent=2).decode().split("\n")


def _answer(request: str, actor: str | None, *, approved: bool, more: int = 0, comment: str) -> None:
    from runlatch.engine.operator.reviews import Answer, ShowRequest
    from runlatch.sdk.describe import counted, gate_subject

    engine = get_engine()
    status = engine.act(
        Answer(request=request, approved=approved, more=more, comment=comment), get_actor(actor)
    )
    row = engine.query(ShowRequest(request=request))
    subject = gate_subject(row.gate, row.tool, row.step)
    say(
        Styled("Approved", "good") if approved else Styled("Rejected", "stop"),
        f" {request}: {subject} in run {row.run}.",
    )
    if status == "pending":
        say(f"It still waits for {_groups(row.waiting)}.")
    elif approved:
        say(f"The agent may repeat it, unchanged, once before {timestamp(row.expires_at)}.")
        if headroom := min(answer.more for answer in row.answers):
            say(f"It has headroom for {counted(headroom, 'more call')} under the same rules, none larger.")
    else:
        say("The run has ended." if row.gate in ("input", "policy_gate") else "It stays blocked in this run.")


@click.command()
@config_option
@actor_option
@comment_option
@click.option(
    "--more",
    type=click.IntRange(0, 100_000),
    default=0,
    metavar="N",
    help="Also allow N more calls under the same rule in this run, none larger.",
)
@click.argument("request")
def approve(actor: str | None, comment: str, more: int, request: str) -> None:
    """Approve a request, for that exact call, once."""
    _answer(request, actor, approved=True, more=more, comment=comment)


@click.command()
@config_option
@actor_option
@comment_option
@click.argument("request")
def reject(actor: str | None, comment: str, request: str) -> None:
    """Reject a request, which blocks that call in its run."""
    _answer(request, actor, approved=False, comment=comment)
