"""Opens the store that a configuration names."""

from collections.abc import Callable

from runlatch.store.base import Store
from runlatch.store.sqlite import SqliteStore


def open_store(address: str, clock: Callable[[], int] | None = None) -> Store:
    return SqliteStore(address, clock)
