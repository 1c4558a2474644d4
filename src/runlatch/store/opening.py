"""Opens the store that a configuration names."""

from collections.abc import Callable

from runlatch.core.errors import missing_extra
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
    return SqliteStore(address, clock)
