"""Opens the store that a configuration names."""

from collections.abc import Callable

from runlatch.core.errors import Unavailable, missing_extra
from runlatch.store.base import Store
from runlatch.store.sqlite import SqliteStore


def is_postgres(address: str) -> bool:
    return address.startswith(("postgresql://", "postgres://"))


def open_store(address: str, clock: Callable[[], int] | None = None) -> Store:
    if is_postgres(address):
        try:
            from runlatch.store.postgres.store import PostgresStore
        except ImportError:
            raise missing_extra("postgres", "A PostgreSQL store") from None
        return PostgresStore(address, clock)
    store = SqliteStore(address, clock)
    if (destination := moved_to(store)) is not None:
        store.close()
        raise Unavailable(
            f"The store {address} was moved to {destination}. Name that as `store`."
            " If the move was cut short, run it again."
        )
    return store


def moved_to(store: SqliteStore) -> str | None:
    if not store.query("SELECT 1 FROM sqlite_schema WHERE name = 'moved'"):
        return None
    return str(store.query("SELECT destination FROM moved")[0][0])
