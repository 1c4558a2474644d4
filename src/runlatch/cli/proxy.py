"""`proxy`, and `mcp wrap` and `mcp unwrap`."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from runlatch.cli.options import config_option, config_path
from runlatch.core.errors import InputError, missing_extra

if TYPE_CHECKING:
    from runlatch.integrations.mcp.upstream import Connect

_HTTP_ONLY = ("issuer", "jwks_url", "resource", "allow_origin", "run_per_session")


def duration(value: str) -> float:
    """A number of seconds, or a duration as the configuration writes it."""
    from runlatch.core.rulebook import millis

    text = str(value).strip().lower()
    try:
        seconds = millis(text) / 1000 if text[-1:].isalpha() else float(text)
    except (ValueError, KeyError):
        seconds = -1
    if not 0 <= seconds <= millis("52w") / 1000:
        raise ValueError(f"{value!r} is not a duration, such as 30s, 15m or 2h.")
    return seconds


def _need_http() -> None:
    from importlib.util import find_spec

    if not all(map(find_spec, ("starlette", "uvicorn", "httpx"))):
        raise missing_extra("http", "MCP over HTTP")


def _server(command: tuple[str, ...], url: str | None, headers: tuple[str, ...]) -> tuple["Connect", str]:
    """How to reach the server, and a name for it that holds none of its secrets."""
    from runlatch.core.values import content_hash
    from runlatch.integrations.mcp.upstream import Process, find_program

    if bool(command) == (url is not None):
        raise click.UsageError("Name one server: `runlatch proxy -- COMMAND`, or `--upstream URL`.")
    if url is None:
        if headers:
            raise click.UsageError("--header goes with --upstream.")
        return partial(Process, command), f"{Path(find_program(command)).name}-{content_hash(command)[:8]}"
    _need_http()
    from runlatch.integrations.mcp.remote import Remote, checked_host, read_headers

    name = f"{checked_host(url, bool(headers))}-{content_hash(url)[:8]}"
    return partial(Remote, url, read_headers(headers, os.environ)), name


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--upstream", metavar="URL", help="A Streamable HTTP server, in place of a command.")
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="For the upstream; reads ${VARIABLE}.")
@click.option("--name", help="The server's name, which its pinned tool definitions are kept under.")
@click.option("--agent", envvar="RUNLATCH_AGENT", help="The agent that calls.  [default: agent]")
@click.option("--principal", help="The person that the agent acts for.")
@click.option("--run", envvar="RUNLATCH_RUN", metavar="ID", help="Put every call in this run.")
@click.option("--idle", type=duration, default="1h", show_default=True, help="The quiet that ends a run.")
@click.option("--wait", type=duration, default="3s", show_default=True, help="How long a held call waits.")
@click.option("--listen", metavar="[HOST:]PORT", help="Serve Streamable HTTP at /mcp, in place of stdio.")
@click.option("--issuer", metavar="URL", help="Require a bearer token, a JWT from this issuer.")
@click.option("--jwks-url", metavar="URL", help="The issuer's keys.")
@click.option("--resource", metavar="URL", help="The proxy's public address, which is the tokens' audience.")
@click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="A browser origin that may call.")
@click.option("--run-per-session", is_flag=True, help="Make each HTTP session a run of its own.")
@click.option("--was", hidden=True, expose_value=False)  # for `mcp unwrap`
@config_option
def proxy(
    command: tuple[str, ...],
    upstream: str | None,
    header: tuple[str, ...],
    name: str | None,
    listen: str | None,
    **options: Any,
) -> None:
    """Guard an MCP server.

    \b
    Give your MCP client this in place of the server's own command:
      runlatch proxy --config /path/to/runlatch.yaml -- COMMAND...
    """
    from msgspec.structs import replace

    from runlatch.engine.gates import check_name
    from runlatch.integrations.mcp.identity import Settings
    from runlatch.integrations.reloading import LiveEngine
    from runlatch.sdk.guard import Guard

    http = {key: options.pop(key) for key in _HTTP_ONLY}
    if listen is None and (given := next((key for key, value in http.items() if value), None)):
        raise click.UsageError(f"--{given.replace('_', '-')} goes with --listen.")
    connect, default_name = _server(command, upstream, header)
    settings = Settings(server=default_name if name is None else name, **options)
    for option, value in (("name", name), *((key, options[key]) for key in ("agent", "principal", "run"))):
        if value is not None:
            check_name(f"--{option}", value)
    if settings.idle < 1:
        raise InputError("--idle is at least a second.")
    if listen is None:
        from runlatch.integrations.mcp.stdio import serve_stdio

        serve = partial(serve_stdio)
    else:
        _need_http()
        from runlatch.integrations.mcp.access import Access
        from runlatch.integrations.mcp.http import serve_http

        serve = partial(serve_http, access=Access(listen, **http))
    with Guard(engine := LiveEngine(config_path())) as guard:
        config = engine.reload().files[0]
        serve(guard, replace(settings, config=config, follow=engine.follow, hooked=listen is None), connect)


@click.group()
def mcp() -> None:
    """Put the proxy into an MCP client's settings, or take it out."""


_settings_file = click.argument("file", type=click.Path(path_type=Path))
_only = click.option("--server", "only", multiple=True, metavar="NAME", help="Only this server.")


@mcp.command()
@_settings_file
@_only
@click.option("--agent", help="The agent that this client is.  [default: agent]")
@config_option
def wrap(file: Path, only: tuple[str, ...], agent: str | None) -> None:
    """Guard the servers in a client's settings, such as .mcp.json."""
    from runlatch.cli.output import say
    from runlatch.config.load import load_config
    from runlatch.integrations.mcp.wrapping import variables_of, wrap_file

    config = load_config(config_path())
    for line in wrap_file(file, config.files[0], agent, only, variables_of(config)):
        say(line)


@mcp.command()
@_settings_file
@_only
def unwrap(file: Path, only: tuple[str, ...]) -> None:
    """Give the servers in a client's settings their own commands back."""
    from runlatch.cli.output import say
    from runlatch.integrations.mcp.wrapping import unwrap_file

    for line in unwrap_file(file, only):
        say(line)
