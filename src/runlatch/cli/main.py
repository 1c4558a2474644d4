"""The entry point. A command's module loads only when that command runs."""

import os
import sys
from importlib import import_module
from pathlib import Path

import click

from runlatch.cli.options import config_option
from runlatch.core.errors import InputError, RunlatchError, suggestion
from runlatch.core.text import printable

# Each command is the attribute of its name in the module given here.
SECTIONS = {
    "Start": {"demo": "demo", "init": "init", "check": "check", "test": "scenarios", "replay": "replay"},
    "Guard": {"proxy": "proxy", "mcp": "proxy", "hook": "hook", "serve": "serve", "token": "serve"},
    "Review": {"requests": "review", "approve": "review", "reject": "review", "reconcile": "ledger"},
    "Contain": {"kill": "containment", "revive": "containment", "incidents": "containment"},
    "Audit": {"runs": "trail", "show": "trail", "report": "report", "ledger": "ledger"},
    "Keep": {"evidence": "evidence", "store": "store"},
}
MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in MODULES:
            ctx.fail(f"No such command {cmd_name!r}.{suggestion(cmd_name, MODULES)}")
        command: click.Command = getattr(import_module(f"runlatch.cli.{MODULES[cmd_name]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(n, self.get_command(ctx, n).get_short_help_str(66)) for n in names])

    def invoke(self, ctx: click.Context) -> object:
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            if getattr(sys, name) is None:  # closed, as some schedulers leave them
                setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115
        try:
            return super().invoke(ctx)
        except RunlatchError as error:
            click.echo("\n".join(printable(line) for line in str(error).split("\n")), err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)
        except BrokenPipeError:
            raise  # click ends quietly, as after `| head`
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(printable(f"{place}{error.strerror or error}."), err=True)
            _drop_unwritable_output()
            sys.exit(2)


def _drop_unwritable_output() -> None:
    """Python would try it again as it exits, and change the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="runlatch")
@config_option
def main() -> None:
    """Guard an AI agent's tools across the whole run."""
