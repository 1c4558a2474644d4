"""`store check`, `store backup` and `store prune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runlatch.cli.move import move
from runlatch.cli.options import config_option, config_path, json_option
from runlatch.cli.output import Styled, paragraph, print_json, say, when
from runlatch.cli.progress import progress_bar
from runlatch.core.errors import InputError
from runlatch.core.text import timestamp

if TYPE_CHECKING:
    from runlatch.engine.retention import Pruning
    from runlatch.engine.tenant import Tenant


@click.group()
@config_option
def store() -> None:
    """Check, back up, prune or move the store."""


store.add_command(move)


def get_tenant() -> "Tenant":
    """The tenant of `--config`, on a store that exists and that this host reaches itself."""
    from runlatch.config.load import load_config
    from runlatch.engine.local import LocalEngine
    from runlatch.sdk.address import is_server

    config = load_config(config_path())
    if is_server(config.store):
        raise InputError("The store is on a server. Run this there, with the server's configuration.")
    if Path(config.store).is_absolute() and not Path(config.store).exists():
        raise InputError(f"There is no store at {config.store}.")
    engine = LocalEngine(config)
    click.get_current_context().call_on_close(engine.close)
    return engine.tenant


@store.command()
@config_option
@json_option
def check(as_json: bool) -> None:
    """Verify the tree and every run, and decide each call again. Exits with 1 on any damage."""
    from runlatch.engine.inspection import MAX_FAULTS, inspect_store
    from runlatch.sdk.describe import counted

    tenant = get_tenant()
    with progress_bar("Checking") as progress:
        found = inspect_store(tenant, progress)
    if as_json:
        print_json([found])
    elif found.faults:
        for fault in found.faults:
            paragraph(fault)
        more = " or more" if len(found.faults) == MAX_FAULTS else ""
        say(Styled("Damaged", "stop"), f": {counted(len(found.faults), 'fault')}{more}. Restore a backup.")
    else:
        size = f"{counted(found.runs, 'run')} and {counted(found.records, 'record')}"
        say(
            Styled("Sound", "good"),
            f": {size} of the tenant {tenant.name}, {found.unsealed:,} not yet sealed.",
        )
    others = [name for (name,) in tenant.store.query("SELECT name FROM tenants") if name != tenant.name]
    if others:
        say(f"The store also holds {', '.join(sorted(others))}. Check each with its own --config.", err=True)
    if found.faults:
        sys.exit(1)


@store.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
def backup(file: Path) -> None:
    """Copy a SQLite store to a new FILE, while agents go on."""
    from runlatch.engine.signing import KEYS, key_path, public_keys
    from runlatch.store.backup import back_up
    from runlatch.store.sqlite import SqliteStore

    tenant = get_tenant()
    if not isinstance(tenant.store, SqliteStore):
        raise InputError("Back up PostgreSQL with pg_dump, and keep a copy of the key files apart from it.")
    with progress_bar("Copying"):
        back_up(tenant.store, file)
    say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")
    paragraph("It holds no key, and cannot be used without these files. Keep a copy of them apart from it:")
    signing = public_keys(tenant.store.query(KEYS, (tenant.name,)))[:1]
    for path in (tenant.config.key_file, *(key_path(tenant, key) for key in signing)):
        say(f"  {path}")


@store.command()
@click.option(
    "--older-than", "before", required=True, type=when, metavar="AGE", help="Such as 90d, or a date."
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@config_option
@json_option
def prune(before: int, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete old runs, unless something still needs them."""
    from runlatch.engine import retention

    tenant = get_tenant()
    if before > tenant.store.now():
        raise InputError("--older-than is in the future, which would prune runs that are under way.")
    if not (dry_run or yes):
        if not sys.stdin.isatty():
            raise InputError("Pruning cannot be undone. Add --yes, or --dry-run to see what would go.")
        preview = retention.prune(tenant, before, dry_run=True)
        _say_pruning("Would prune", preview, before)
        if not preview.runs:
            return
        click.confirm("Only a backup or an exported bundle will have them. Go on?", abort=True)
    with progress_bar("Pruning") as progress:
        result = retention.prune(tenant, before, dry_run=dry_run, progress=progress)
    if as_json:
        print_json([result])
    else:
        _say_pruning("Would prune" if dry_run else "Pruned", result, before)


def _say_pruning(verb: str, result: "Pruning", before: int) -> None:
    from runlatch.sdk.describe import counted

    size = f"{counted(result.runs, 'run')} with {counted(result.records, 'record')}"
    say(f"{verb} {size}, last active before {timestamp(before)}.")
    for why, runs in result.kept.most_common():
        say(f"  {counted(runs, 'older run')} kept for {why}")
