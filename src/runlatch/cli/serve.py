"""`serve` and `token`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from runlatch.cli.options import config_option, config_path, json_option
from runlatch.cli.output import Styled, print_json, print_table, say
from runlatch.core.errors import InputError
from runlatch.core.text import timestamp

if TYPE_CHECKING:
    from runlatch.engine.protocol import Role
    from runlatch.engine.tenant import Tenant
    from runlatch.server.settings import Settings
    from runlatch.server.tenants import Tenants

F = TypeVar("F", bound=Callable[..., Any])

_PEOPLE = ("reviewer", "auditor", "admin")
_group_option = click.option(
    "--group", "groups", multiple=True, help="An approver group, beside those that list NAME. Repeatable."
)


def _setting(*declarations: str, **options: Any) -> Callable[[F], F]:
    variable = "RUNLATCH_" + declarations[-1].strip("-").replace("-", "_").upper()
    return click.option(*declarations, envvar=variable, show_envvar=True, **options)


@click.command()
@config_option
@_setting("--tenants", metavar="FOLDER", help="Serve each NAME.yaml and NAME/runlatch.yaml in a folder.")
@_setting("--server-file", type=click.Path(path_type=Path), help="These settings and OIDC's, as YAML.")
@_setting("--host", help="The address to listen on. Default: 127.0.0.1.")
@_setting("--port", type=click.IntRange(0, 65535), help="Default: 8750. With 0, any free one.")
@_setting("--workers", type=click.IntRange(1, 256), help="Processes. Default: 1.")
@_setting("--public-url", metavar="URL", help="Where people reach the server, behind a proxy.")
@_setting("--allow-host", "allowed_hosts", multiple=True, help="Another host name to answer to. Repeatable.")
@_setting("--tls-certificate", metavar="FILE", help="Serve https with this PEM chain.")
@_setting("--tls-key", metavar="FILE", help="The certificate's key.")
def serve(server_file: Path | None, **options: Any) -> None:
    """Serve the HTTP API and the console."""
    from runlatch.server.launch import launch
    from runlatch.server.settings import load_settings

    config = config_path()
    launch(load_settings(server_file, {**options, "config": config and str(config)}), _announce)


def _announce(settings: "Settings", tenants: "Tenants") -> None:
    from runlatch.server import credentials

    public = f", as {settings.url}" if settings.public_url else ""
    say("Runlatch is listening on ", Styled(settings.address, "bold"), public)
    for hosted in tenants.all():
        tenant = hosted.engine.tenant
        if settings.oidc is None and not credentials.is_claimed(tenant):
            code = credentials.issue(tenant, "link", "admin", "admin", lasts=credentials.LINK_LASTS)
            say()
            say(f"Sign in as the admin of tenant {tenant.name}. The link works once, within 15 minutes:")
            say("  ", Styled(f"{settings.url}/login?code={code}", "note"))
    file = " -c FILE" if settings.tenants else f" -c {settings.config}" if settings.config else ""
    say()
    say("Let an agent in:    ", Styled(f"runlatch token create NAME --role agent{file}", "dim"))
    if settings.oidc is None:
        url = "" if settings.url == _default_url() else f" --url {settings.url}"
        say("Let a reviewer in:  ", Styled(f"runlatch token link NAME{url}{file}", "dim"))


def _default_url() -> str:
    from runlatch.server.settings import Settings

    return Settings().url


def _tenant() -> "Tenant":
    from runlatch.config.load import load_config
    from runlatch.engine.local import LocalEngine
    from runlatch.server.tenants import check_servable

    engine = LocalEngine(check_servable(load_config(config_path())))
    click.get_current_context().call_on_close(engine.close)
    return engine.tenant


@click.group()
@config_option
def token() -> None:
    """Let agents and people into the server.

    These commands open the store itself, so run them with the configuration that the server loads.
    """


@token.command()
@config_option
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(("agent", *_PEOPLE)))
@_group_option
@click.option("--expires", metavar="DURATION", help="Such as 12h or 90d. Default: never.")
def create(name: str, role: "Role", groups: tuple[str, ...], expires: str | None) -> None:
    """Make a token for an agent or a person, and print it once."""
    import msgspec

    from runlatch.core.rulebook import Duration, millis
    from runlatch.server import credentials

    try:
        lasts = None if expires is None else millis(msgspec.convert(expires.strip(), Duration))
    except msgspec.ValidationError:
        raise InputError("--expires takes a number and a unit, such as 30m, 12h or 90d.") from None
    if lasts is not None and lasts > millis("36500d"):
        raise InputError("--expires takes at most 100 years. Leave it out for a token that never expires.")
    tenant = _tenant()
    credentials.check_groups(tenant, role, groups)
    say(credentials.issue(tenant, "token", name.strip(), role, groups, lasts=lasts))
    say(
        Styled(f"The {role} token of {name}, in tenant {tenant.name}. It is not shown again.", "dim"),
        err=True,
    )


@token.command()
@config_option
@click.argument("name")
@click.option("--role", type=click.Choice(_PEOPLE), default="reviewer", show_default=True)
@_group_option
@click.option(
    "--url",
    envvar="RUNLATCH_PUBLIC_URL",
    show_envvar=True,
    help="The server's address. Default: `console_url`, or http://127.0.0.1:8750.",
)
def link(name: str, role: "Role", groups: tuple[str, ...], url: str | None) -> None:
    """Print a link that signs a person in to the console, once."""
    from runlatch.sdk.address import origin_fault
    from runlatch.server import credentials

    tenant = _tenant()
    url = (url or tenant.config.console_url or _default_url()).rstrip("/")
    if fault := origin_fault(url):
        raise InputError(f"The server's address {fault}.")
    credentials.check_groups(tenant, role, groups)
    code = credentials.issue(tenant, "link", name.strip(), role, groups, lasts=credentials.LINK_LASTS)
    say(f"{url}/login?code={code}")
    say(Styled(f"It signs {name} in as {role}, once, within 15 minutes.", "dim"), err=True)


@token.command("list")
@config_option
@click.option("--all", "ended", is_flag=True, help="Also those that are revoked, used or expired.")
@json_option
def list_(ended: bool, as_json: bool) -> None:
    """List the tokens, unused links and sessions."""
    from runlatch.server import credentials

    rows = credentials.listed(_tenant(), ended=ended)
    if as_json:
        return print_json(rows)
    if not rows:
        return say("Nobody has access. `runlatch token create NAME --role ROLE` makes a token.")

    def end(revoked_at: int | None, expires_at: int | None) -> Styled:
        if revoked_at:
            return Styled(f"ended {timestamp(revoked_at)}", "dim")
        return Styled(timestamp(expires_at) if expires_at else "never")

    print_table(
        ("id", "name", "role", "expires", "groups"),
        [(r.id, r.name, r.role, end(r.revoked_at, r.expires_at), ", ".join(r.groups) or None) for r in rows],
    )


@token.command()
@config_option
@click.argument("which", metavar="ID_OR_NAME")
def revoke(which: str) -> None:
    """End one token with its sessions, or all that a name holds."""
    from runlatch.server import credentials

    for each in credentials.revoke(_tenant(), which.strip()):
        say(f"Revoked {each.id} ({each.name}, {each.role}).")
