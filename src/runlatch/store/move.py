"""Copies a SQLite store into an empty PostgreSQL database, and retires the file.

The file's write lock is held throughout. It is retired before the copy commits, so at no moment do two
stores admit calls. Cut short before that, nothing has changed; after it, the same move finishes the job.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier

from runlatch.core.errors import InputError
from runlatch.store.base import LOCK_TIMEOUT, Statement, transaction
from runlatch.store.opening import moved_to
from runlatch.store.postgres.session import storable
from runlatch.store.postgres.store import PostgresStore
from runlatch.store.sqlite import SqliteStore

_TABLES = (
    "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    " AND name NOT IN ('migrations', 'moved') ORDER BY rowid"
)
# A key that was given out is not given again, even where its row has been pruned.
_CONTINUE_SERIAL = (
    "SELECT setval(pg_get_serial_sequence(attrelid::regclass::text, attname), %s)"
    " FROM pg_attribute WHERE attrelid = %s::regclass AND attidentity <> ''"
)


def move_store(path: str, url: str) -> tuple[str, dict[str, int]]:
    """Returns the database's name, without its password, and how many rows each table has."""
    if not Path(path).is_file():
        raise InputError(f"There is no store at {path}, so there is nothing to move.")
    with closing(PostgresStore(url)) as migrated:
        address = migrated.address
    with (
        closing(SqliteStore(path)) as source,
        closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT)) as reader,
        closing(address.connect()) as target,
        transaction(source, [], [(_TABLES, ())]) as still,
    ):
        tables, earlier = [name for (name,) in still.results[0]], moved_to(source)
        try:
            target.execute(f"BEGIN; SET LOCAL lock_timeout = {LOCK_TIMEOUT * 1000:.0f}")
            target.execute("SET LOCAL statement_timeout = 0; SET LOCAL synchronous_commit = on")
            target.execute(SQL("LOCK TABLE {}").format(SQL(", ").join(map(Identifier, tables))))
            is_empty = not any(_has_rows(target, table) for table in tables)
            if earlier is not None and (earlier != address.name or not is_empty):
                raise InputError(f"The store {path} was moved to {earlier} already. Name that as `store`.")
            if not is_empty:
                raise InputError(f"{address.name} holds a store already. Move into an empty database.")
            counts = {table: _copy(reader, target, table) for table in tables}
            for table, last in reader.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
                target.execute(_CONTINUE_SERIAL, (last, table))
            still.commit([] if earlier else _retirement(tables, address.name), durable=True)
            source.flush()
        except sqlite3.Error as error:
            raise source.failure(error) from None
        except psycopg.Error as error:
            raise address.failure(error) from None
        try:
            target.execute("COMMIT")
        except psycopg.Error:
            raise address.failure("it was lost at the last step. Run the same command again") from None
    return address.name, counts


def _has_rows(target: psycopg.Connection[Any], table: str) -> bool:
    return target.execute(SQL("SELECT FROM {} LIMIT 1").format(Identifier(table))).rowcount > 0


def _copy(reader: sqlite3.Connection, target: psycopg.Connection[Any], table: str) -> int:
    name = Identifier(table)
    cursor = target.execute(SQL("SELECT * FROM {} LIMIT 0").format(name))
    columns = cursor.description or []
    with cursor.copy(SQL("COPY {} FROM STDIN (FORMAT BINARY)").format(name)) as copy:
        copy.set_types([column.type_code for column in columns])
        select = SQL("SELECT {} FROM {}").format(SQL(", ").join(Identifier(c.name) for c in columns), name)
        for row in reader.execute(select.as_string()):
            copy.write_row([storable(value) if type(value) is str else value for value in row])
    count = cursor.rowcount
    target.execute(SQL("ANALYZE {}").format(name))
    return count


def _retirement(tables: list[str], destination: str) -> list[Statement]:
    """Triggers reach the processes that have the file open already."""
    cause = f"it was moved to {destination}".replace("'", "''")
    refusal = f"BEGIN SELECT RAISE(ABORT, '{cause}'); END"
    return [
        ("CREATE TABLE moved (destination TEXT NOT NULL)", ()),
        ("INSERT INTO moved VALUES (?)", (destination,)),
        *(
            (f'CREATE TRIGGER "moved_{table}_{change}" BEFORE {change} ON "{table}" {refusal}', ())
            for table in tables
            for change in ("INSERT", "UPDATE", "DELETE")
        ),
    ]
