"""`runlatch store move`"""

import json

import click

from runlatch.cli.options import config_option, config_path
from runlatch.cli.output import paragraph, say
from runlatch.core.errors import InputError, missing_extra


@click.command()
@click.argument("url")
@config_option
def move(url: str) -> None:
    """Move the SQLite store into an empty PostgreSQL database.

    URL is postgresql://user@host/database; PGPASSWORD may hold the password. Stop the agents first:
    from the start of the move, the file admits no call.
    """
    from runlatch.config.load import load_config
    from runlatch.store.opening import is_postgres

    try:
        from runlatch.store.move import move_store
    except ImportError:
        raise missing_extra("postgres", "A PostgreSQL store") from None
    if not is_postgres(url):
        raise InputError("The address to move to must start with postgresql://.")
    config = load_config(config_path())
    if "://" in config.store or config.store == ":memory:":
        raise InputError(f"{config.files[0]}: `store` must name the SQLite file until it has been moved.")
    name, counts = move_store(config.store, url)
    say(f"Moved {counts['records']:,} records to {name}. The file is retired.")
    paragraph(f"Set RUNLATCH_STORE to the database's address, and put this in {config.files[0]}:")
    say()
    say("  store: ${RUNLATCH_STORE}")
    say(f"  key_file: {json.dumps(str(config.key_file), ensure_ascii=False)}")
    say()
    paragraph("Then restart whatever uses it. Every host needs a copy of the .key files in that folder.")
