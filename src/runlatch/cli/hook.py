"""`hook install`, `hook uninstall` and `hook run`."""

import os
import sys
from pathlib import Path

import click

from runlatch.cli.options import config_option, config_path

_HOST = click.Choice(["claude-code", "codex"])
_agent = click.option("--agent", help="The agent's name.  [default: the host's]")


@click.group()
def hook() -> None:
    """Guard Claude Code or Codex through its hooks."""


@hook.command()
@click.option("--host", "hosts", type=_HOST, multiple=True, help="[default: claude-code, and codex if found]")
@_agent
@config_option
def install(hosts: tuple[str, ...], agent: str | None) -> None:
    """Guard the project in this folder. Writes the preset, unless there is a configuration."""
    from runlatch.cli.output import say
    from runlatch.engine.gates import check_name
    from runlatch.integrations.hooks import install as installer

    if agent is not None:
        check_name("--agent", agent)
    path = Path(config_path() or os.environ.get("RUNLATCH_CONFIG") or "runlatch.yaml").expanduser()
    for line in installer.install(Path.cwd(), path, list(hosts) or installer.hosts_in(Path.cwd()), agent):
        say(line)
    say("Start a new session here. `runlatch runs` lists what it did.")


@hook.command()
@click.option("--host", "hosts", type=_HOST, multiple=True, help="[default: both]")
def uninstall(hosts: tuple[str, ...]) -> None:
    """Take the hooks out of this project's settings."""
    from runlatch.cli.output import say
    from runlatch.integrations.hooks import install as installer

    for line in installer.uninstall(Path.cwd(), list(hosts or _HOST.choices)):
        say(line)


@hook.command()
@click.option("--host", type=_HOST, help="[default: told from the event]")
@_agent
@config_option
def run(host: str | None, agent: str | None) -> None:
    """Answer one event, from stdin. Any failure exits with 2, which blocks."""
    try:
        from runlatch.integrations.hooks.hosts import MAX_EVENT
        from runlatch.integrations.hooks.worker import Worker

        worker = Worker(config_path())
        status, line = worker.answer(sys.stdin.buffer.read(MAX_EVENT + 1), host, agent)
        worker.close()
    except (Exception, KeyboardInterrupt) as error:
        status, line = 2, f"Runlatch failed, so this is blocked: {error!r}\n".encode()
    click.echo(line, nl=False, err=bool(status))
    sys.exit(status)
