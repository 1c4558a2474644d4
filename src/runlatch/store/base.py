"""What the engine needs of a store. Stores share their statements, and differ in how they lock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[Any]]  # SQL with `?` for each parameter
Lock = tuple[str, bool]  # a name, and whether it is exclusive

LOCK_TIMEOUT = 10.0  # seconds; then the step fails closed


class Transaction(Protocol):
    """Holds its locks until `commit` or `rollback`. Every failure is `Unavailable`."""

    now: int  # the store's clock, read once the locks were held
    results: list[list[Row]]  # of the reads that it began with

    def read(self, *statements: Statement) -> list[list[Row]]:
        """Runs further statements, in one round trip."""

    def expect(self, statement: Statement) -> None:
        """Says that a SELECT will follow, so that it can travel with an earlier read."""

    def commit(self, writes: Sequence[Statement], durable: bool) -> None:
        """Writes and commits, in one round trip. If `durable`, the caller then calls `Store.flush`."""

    def rollback(self) -> None:
        """Does nothing once the transaction has ended, and never raises."""


class Store(Protocol):
    embedded: bool  # it has one writer at a time, so a single statement is as safe as any lock

    def append(self, statement: Statement, check_file: bool) -> bool:
        """Commits one INSERT by itself, not durably. False if a constraint refuses it, or if not embedded."""

    def begin(
        self, locks: Sequence[Lock], reads: Sequence[Statement] = (), expected: Sequence[Statement] = ()
    ) -> Transaction:
        """Takes the locks in the order given, then reads. A distant store also fetches what may follow."""

    def flush(self) -> None:
        """Returns once every durable commit so far is on disk. Call it with no lock held."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Reads what is committed, without a lock."""

    def now(self) -> int:
        """The clock that transactions read."""

    def close(self) -> None: ...


@contextmanager
def transaction(
    store: Store, locks: Sequence[Lock], reads: Sequence[Statement] = ()
) -> Iterator[Transaction]:
    """A transaction that is rolled back unless the block commits it."""
    begun = store.begin(locks, reads)
    try:
        yield begun
    finally:
        begun.rollback()


def write(store: Store, locks: Sequence[Lock], writes: Sequence[Statement]) -> None:
    """Commits statements durably, and with them every earlier commit. With none, it does only that."""
    with transaction(store, locks) as begun:
        begun.commit(writes, durable=True)
    store.flush()
