"""`runlatch kill`, `revive` and `incidents`."""

import shlex
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from runlatch.cli.options import actor_option, config_option, json_option
from runlatch.cli.output import (
    PAGE,
    SCREENFUL,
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
from runlatch.cli.review import comment_option

if TYPE_CHECKING:
    from runlatch.core.records import Scope
    from runlatch.engine.operator.containment import SuspensionRow
    from runlatch.engine.protocol import Engine

F = TypeVar("F", bound=Callable[..., Any])

_SCOPES: tuple["Scope", ...] = ("run", "agent", "tool")


def _scope_options(command: F) -> F:
    # They may repeat, so that a second one is refused and does not silently replace the first.
    options = [
        click.option("--run", metavar="ID", multiple=True, help="One run."),
        click.option("--agent", metavar="NAME", multiple=True, help="Every run of an agent."),
        click.option("--tool", metavar="NAME", multiple=True, help="A tool, for every agent."),
        click.option("--all", "everything", is_flag=True, help="The whole tenant."),
        click.option("-m", "--reason", default="", help="Why, for the record."),
        click.option("--list", "listing", is_flag=True, help="List the suspensions, and change nothing."),
    ]
    for option in reversed([config_option, json_option, actor_option, *options]):
        command = option(command)
    return command


def _scope(given: dict[str, Any], listing: bool) -> tuple["Scope", str | None] | None:
    """The one scope that the options name, or None for `--list`."""
    scopes: list[tuple[Scope, str | None]] = [(scope, name) for scope in _SCOPES for name in given[scope]]
    scopes += [("tenant", None)] * given["everything"]
    if len(scopes) + listing != 1:
        raise click.UsageError("Give exactly one of --run, --agent, --tool, --all and --list.")
    return scopes[0] if scopes else None


def _flag(scope: str, target: str | None) -> str:
    return f"--{scope} {shlex.quote(target)}" if target else "--all"


def _suspensions(engine: "Engine") -> list["SuspensionRow"]:
    from runlatch.engine.operator.containment import ListSuspensions

    return engine.query(ListSuspensions())


def _print_suspensions(rows: list["SuspensionRow"], as_json: bool = False) -> None:
    from runlatch.sdk.describe import scope_name, who

    if as_json:
        return print_json(rows)
    if not rows:
        return say("Nothing is suspended.")
    for row in rows:
        say(Styled("suspended", "stop"), "  ", Styled(scope_name(row.scope, row.target), "bold"))
        paragraph(f"by {who(row.actor)}, {ago(row.at)}: {row.reason}", indent=2)


@click.command()
@_scope_options
def kill(as_json: bool, actor: str | None, reason: str, listing: bool, **given: Any) -> None:
    """Suspend a run, an agent, a tool or everything.

    It binds the next call in every process, voids open requests and unspent approvals, and withholds
    the results of the calls in flight.
    """
    from runlatch.engine.operator.containment import Kill
    from runlatch.sdk.describe import counted, scope_name

    if (named := _scope(given, listing)) is None:
        return _print_suspensions(_suspensions(get_engine()), as_json)
    scope, target = named
    done = get_engine().act(Kill(scope=scope, target=target, reason=reason), get_actor(actor))
    if target and not done.is_known:
        say(
            Styled(f"No {scope} named {target} has been seen. Check the spelling: runlatch runs", "hold"),
            err=True,
        )
    if as_json:
        return print_json([done])
    say(Styled("Suspended", "stop"), f" {scope_name(scope, target or '')}.")
    if done.voided:
        say(f"Voided {counted(len(done.voided), 'request')}, open or approved:")
        print_table((), [[request] for request in done.voided], indent=2)
    if done.in_flight:
        say(f"{counted(len(done.in_flight), 'call')} in flight may still take effect. Results are withheld.")
        rows = [[call.operation, call.effect, call.tool, call.run] for call in done.in_flight]
        print_table(["operation", "effect", "tool", "run"], rows, indent=2)
    if not done.voided and not done.in_flight:
        say("No request was open, and no call was in flight.")
    say(f"Undo with: runlatch revive {_flag(scope, target)}")


@click.command()
@_scope_options
def revive(as_json: bool, actor: str | None, reason: str, listing: bool, **given: Any) -> None:
    """Lift a suspension. What it voided stays void.

    --all lifts the suspension of the tenant, and no other. Those that remain are listed.
    """
    from runlatch.engine.operator.containment import Revive
    from runlatch.sdk.describe import scope_name

    named, engine = _scope(given, listing), get_engine()
    if named is not None:
        scope, target = named
        engine.act(Revive(scope=scope, target=target, reason=reason), get_actor(actor))
        if not as_json:
            say(Styled("Revived", "good"), f" {scope_name(scope, target or '')}.")
    _print_suspensions(_suspensions(engine), as_json)


@click.group(invoke_without_command=True, subcommand_metavar="[acknowledge|resolve ID]")
@config_option
@json_option
@limit_option
@click.option("--all", "resolved", is_flag=True, help="List the resolved ones too.")
def incidents(as_json: bool, limit: int | None, resolved: bool) -> None:
    """List, acknowledge and resolve incidents."""
    if click.get_current_context().invoked_subcommand is not None:
        return
    from runlatch.engine.operator.incidents import ListIncidents
    from runlatch.sdk.describe import counted, tone_of

    engine = swept_engine()
    rows = newest_first(
        lambda before: engine.query(ListIncidents(resolved=resolved, before=before, limit=PAGE)), "updated_at"
    )
    if as_json:
        return print_json(islice(rows, limit))
    shown = list(islice(rows, limit or SCREENFUL))
    for row in shown:
        kind = row.kind.replace("_", " ")
        say(Styled(row.id, "bold"), "  ", Styled(row.status, tone_of(row.status)), f"  {kind}")
        paragraph(row.summary, indent=2)
        places = [f"{noun} {name}" for noun, name in (("agent", row.agent), ("run", row.run)) if name]
        places += [counted(row.occurrences, "time"), ago(row.updated_at)]
        paragraph(", ".join(places), indent=2, tone="dim")
        if row.handled_by and row.status != "open":
            paragraph(
                f"{row.status} by {row.handled_by}{f': {row.comment}' if row.comment else ''}", 2, "dim"
            )
        say()
    say_if_cut(rows)
    if shown:
        say("Handle one with: runlatch incidents acknowledge|resolve ID")
    else:
        say("There are no incidents." if resolved else "There are no open incidents.")
    if suspended := _suspensions(engine):
        say()
        _print_suspensions(suspended)


def _handle(
    incident: str, status: Literal["acknowledged", "resolved"], actor: str | None, comment: str
) -> None:
    from runlatch.engine.operator.incidents import Handle

    get_engine().act(Handle(incident=incident, status=status, comment=comment), get_actor(actor))
    say(Styled(status.capitalize(), "good"), f" {incident}.")


@incidents.command()
@config_option
@actor_option
@comment_option
@click.argument("incident")
def acknowledge(actor: str | None, comment: str, incident: str) -> None:
    """Say that somebody is looking at an incident."""
    _handle(incident, "acknowledged", actor, comment)


@incidents.command()
@config_option
@actor_option
@comment_option
@click.argument("incident")
def resolve(actor: str | None, comment: str, incident: str) -> None:
    """Close an incident. This lifts no suspension."""
    _handle(incident, "resolved", actor, comment)
