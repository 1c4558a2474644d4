"""`runlatch init`: drafts a configuration."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runlatch.cli.options import config_option, config_path
from runlatch.core.errors import ConfigError, InputError
from runlatch.core.text import printable

if TYPE_CHECKING:
    from runlatch.drafting.survey import Survey
    from runlatch.replay.transcripts import Call

_STARTER = [
    {
        "name": name,
        "description": f"An example, to replace with a tool of yours: {does}.",
        "inputSchema": {"properties": {argument: {} for argument in arguments}},
    }
    for name, does, arguments in (
        ("read_ticket", "it returns text that strangers wrote", ["ticket_id"]),
        ("get_secret", "it returns a credential", ["name"]),
        ("send_email", "it sends text outside", ["to", "subject", "body"]),
    )
]


class _Init(click.Command):
    """Keeps the server's command, after `--`, apart from the paths before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        command = args[cut + 1 :]
        if cut < len(args) and not command:
            ctx.fail("Give the MCP server's command after `--`.")
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(cls=_Init)
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--server", multiple=True, metavar="'COMMAND'", help="An MCP server. Repeat it for each of several."
)
@click.option(
    "--vouch",
    is_flag=True,
    help="The transcripts show only wanted behaviour: propose trusted targets and budgets from them.",
)
@click.option(
    "-o", "--output", metavar="FILE", help="Where to write; - prints. Default: the configuration's path."
)
@config_option
def init(
    paths: tuple[Path, ...], server: tuple[str, ...], vouch: bool, output: str | None, command: list[str]
) -> None:
    """Draft a configuration for you to review.

    PATHS are files or folders of tool schemas or transcripts. COMMAND starts an MCP server, whose
    tools are listed and never called. With neither, the draft is a starter. No file is overwritten.
    Draft an agent's servers together, so that the rules span them.
    """
    from runlatch.config.load import parse_config

    target = Path(output or config_path() or os.environ.get("RUNLATCH_CONFIG") or "runlatch.yaml")
    if output != "-" and os.path.lexists(target):
        raise InputError(
            f"{target}: already exists. Write the draft elsewhere with -o FILE, or print it with -o -."
        )
    commands = [*map(_words, server), *([command] if command else [])]
    text = _draft(paths, commands, vouch)
    try:
        tools = parse_config(text, target.parent, "draft.yaml").rulebook.tools
    except ConfigError as error:
        raise InputError(f"These tools cannot be declared, so nothing was written:\n{error}") from None
    if output == "-":
        click.echo(text, nl=False)
        return
    try:
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{target}: cannot be written: {error.strerror}.") from None

    reads = sum(tool.effect == "read" for tool in tools.values())
    shown = printable(str(target))
    check = "runlatch check" if target == Path("runlatch.yaml") else f"runlatch check -c {shown}"
    if paths or commands:
        click.echo(f"Wrote {shown}. Tools that read: {reads}. Tools that write: {len(tools) - reads}.")
        click.echo(f"Each declaration is a guess from names: review them, then run `{check}`.")
    else:
        click.echo(f"Wrote {shown} with example tools. Replace them with yours, then run `{check}`.")


def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--server {printable(command)}: {error}.") from None
    if not words:
        raise InputError("--server takes the command that starts a server.")
    return words


def _draft(paths: Sequence[Path], commands: list[list[str]], vouch: bool) -> str:
    from runlatch.drafting.render import render
    from runlatch.drafting.schemas import schemas_of
    from runlatch.drafting.survey import Survey
    from runlatch.drafting.vouching import Habits

    survey = Survey()
    recordings = _read_schema_files(paths, survey)
    if vouch and not recordings:
        raise InputError("--vouch needs transcripts of runs that went as you wanted.")
    for calls in _runs(recordings, survey):
        for call in calls:
            survey.see_call(call.tool, call.arguments)
        survey.end_run()
    for command in commands:
        from runlatch.integrations.mcp.listing import list_tools

        for schema in schemas_of(list_tools(command), "the server's tool list"):
            survey.see_schema(schema)
    if not paths and not commands:
        for example in _STARTER:
            survey.see_schema(example)
    if not (tools := survey.tools()):
        raise InputError("There is no tool in this input, so there is nothing to draft.")

    descriptions = {schema.name: schema.description for schema in survey.schemas()}
    if not vouch:
        return render(tools, descriptions)
    habits = Habits(tools)
    for calls in _runs(recordings, survey):
        for call in calls:
            habits.see_call(call.tool, call.arguments or {})
        habits.end_run()
    return render(habits.tools(), descriptions, habits.trusted_targets(), habits.budgets())


def _read_schema_files(paths: Sequence[Path], survey: "Survey") -> list[Path]:
    """Shows the survey each file of schemas, and returns the other files."""
    from runlatch.drafting.schemas import NotSchemas, read_schemas
    from runlatch.replay.transcripts import find_files

    def refuse(fault: str) -> None:
        raise InputError(fault)

    recordings = []
    for path in find_files(paths, refuse):
        try:
            if path.suffix.lower() in (".jsonl", ".ndjson"):  # may be far too large to read whole
                raise NotSchemas
            for schema in read_schemas(path):
                survey.see_schema(schema)
        except NotSchemas:
            recordings.append(path)
    return recordings


def _runs(recordings: list[Path], survey: "Survey") -> Iterator[list["Call"]]:
    """The calls of each recorded run. The survey is shown the schemas that come with them."""
    from runlatch.replay.transcripts import Call, read_transcripts

    for path in recordings:
        for transcript in read_transcripts(path):
            for schema in transcript.schemas:
                survey.see_schema(schema)
            yield [event for event in transcript.events if isinstance(event, Call)]
