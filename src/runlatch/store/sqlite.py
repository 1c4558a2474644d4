"""The embedded store. SQLite has one writer at a time, so that lock stands for all that are asked for."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runlatch.core.errors import Unavailable
from runlatch.store.base import LOCK_TIMEOUT, Lock, Row, Statement
from runlatch.store.flusher import Flusher
from runlatch.store.private import create_private, sync_folder
from runlatch.store.schema import migrate

MEMORY = ":memory:"
TYPES = {
    "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "key": "INTEGER PRIMARY KEY",
    "bytes": "BLOB",
    "text": "TEXT",
}

_PRAGMAS = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",  # commits do not sync; `flush` syncs the log, for many of them at once
    "PRAGMA secure_delete = ON",
)


def system_clock() -> int:
    return time.time_ns() // 1_000_000


class SqliteTransaction:
    __slots__ = ("_connection", "_store", "now", "results")

    def __init__(self, store: "SqliteStore", connection: sqlite3.Connection) -> None:
        self._store = store
        self._connection: sqlite3.Connection | None = connection
        self.now = store.now()
        self.results: list[list[Row]] = []

    def read(self, *statements: Statement) -> list[list[Row]]:
        assert self._connection is not None
        execute = self._connection.execute
        try:
            return [execute(sql, parameters).fetchall() for sql, parameters in statements]
        except sqlite3.Error as error:
            raise self._store.failure(error) from error

    def expect(self, statement: Statement) -> None:
        """There is no round trip to save."""

    def commit(self, writes: Sequence[Statement], durable: bool) -> None:
        assert self._connection is not None
        execute = self._connection.execute
        try:
            for sql, parameters in writes:
                execute(sql, parameters)
            execute("COMMIT")
        except sqlite3.Error as error:
            self.rollback()
            raise self._store.failure(error) from error
        self._connection = None
        self._store.writing.release()

    def rollback(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            try:
                connection.rollback()
            except sqlite3.Error:
                self._store.drop_writer()
            finally:
                self._store.writing.release()


class SqliteStore:
    embedded = True

    def __init__(self, path: str, clock: Callable[[], int] | None = None) -> None:
        self.path, self._raw_path = path, os.fsencode(path)
        self.now = clock or system_clock
        self.writing = threading.Lock()
        self._reading = self.writing if path == MEMORY else threading.Lock()
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._flusher = Flusher(f"{path}-wal")
        self._inode, self._check_due = 0, 0.0
        if path != MEMORY:
            try:
                if not Path(path).exists():
                    create_private(Path(path), b"")  # SQLite gives its other files the same mode
                self._inode = Path(path).stat().st_ino
            except OSError as error:
                raise self.failure(error) from error
            _OPEN.add(self)
        migrate(self, TYPES)

    def failure(self, error: Exception) -> Unavailable:
        cause = error.strerror if isinstance(error, OSError) else error
        return Unavailable(f"The store {self.path} cannot be used: {cause}.")

    def _connect(self, timeout: float) -> sqlite3.Connection:
        address = MEMORY if self.path == MEMORY else f"{Path(self.path).absolute().as_uri()}?mode=rw"
        return sqlite3.connect(
            address, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
        )

    def _open_writer(self) -> sqlite3.Connection:
        connection = self._connect(0)
        try:
            for pragma in _PRAGMAS:
                _when_free(connection, pragma)
            if self.path != MEMORY:
                _when_free(connection, "SELECT count(*) FROM sqlite_schema")  # creates the log
                sync_folder(Path(self.path).parent)
        except BaseException:
            connection.close()
            raise
        self._writer = connection
        return connection

    def _check_file(self) -> None:
        """A connection outlives its file, and would go on writing where nobody can read."""
        if self._inode and os.stat(self.path).st_ino != self._inode:  # noqa: PTH116 (on every call)
            raise Unavailable(f"The store {self.path} was replaced while it was in use. Restart the process.")

    def begin(
        self, locks: Sequence[Lock], reads: Sequence[Statement] = (), expected: Sequence[Statement] = ()
    ) -> SqliteTransaction:
        if not self.writing.acquire(timeout=LOCK_TIMEOUT):
            raise self.failure(TimeoutError(0, "database is locked"))
        try:
            self._check_file()
            connection = self._writer or self._open_writer()
            _when_free(connection, "BEGIN IMMEDIATE")
            transaction = SqliteTransaction(self, connection)
        except BaseException as error:
            try:
                if self._writer is not None and self._writer.in_transaction:
                    self._writer.rollback()
            finally:
                self.writing.release()
            if isinstance(error, (sqlite3.Error, OSError)):
                raise self.failure(error) from error
            raise
        try:
            transaction.results = transaction.read(*reads)
        except BaseException:
            transaction.rollback()
            raise
        return transaction

    def append(self, statement: Statement, check_file: bool) -> bool:
        if not self.writing.acquire(True, LOCK_TIMEOUT):
            raise self.failure(TimeoutError(0, "database is locked"))
        try:
            # Between full checks, a cheaper one still shows at once that the file is gone.
            if check_file and (time.monotonic() > self._check_due or not os.access(self._raw_path, os.F_OK)):
                self._check_due = time.monotonic() + 1
                self._check_file()
            _when_free(self._writer or self._open_writer(), *statement)
        except sqlite3.IntegrityError:
            return False
        except (sqlite3.Error, OSError) as error:
            raise self.failure(error) from error
        finally:
            self.writing.release()
        return True

    def flush(self) -> None:
        if self._inode:
            try:
                self._flusher.flush()
            except OSError as error:
                raise self.failure(error) from error

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._reading:
            try:
                self._check_file()
                if self._reader is None:
                    self._reader = self._connect(LOCK_TIMEOUT) if self._inode else self._writer
                assert self._reader is not None
                return self._reader.execute(sql, parameters).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise self.failure(error) from error

    def drop_writer(self) -> None:
        writer, self._writer = self._writer, None
        self._flusher.close()
        if writer is not None:
            writer.close()

    def pause(self) -> None:
        """Closes the connections and keeps them closed until `resume`."""
        for lock in dict.fromkeys((self.writing, self._reading)):
            lock.acquire()
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()
        self.drop_writer()

    def resume(self, in_child: bool = False) -> None:
        if in_child:
            self._flusher = Flusher(f"{self.path}-wal")
        for lock in dict.fromkeys((self.writing, self._reading)):
            lock.release()

    def close(self) -> None:
        self.pause()
        self.resume()


def _when_free(connection: sqlite3.Connection, sql: str, parameters: Sequence[Any] = ()) -> None:
    """Retries at short intervals. SQLite's own waits grow, and busy processes would starve the waiter."""
    deadline = 0.0
    while True:
        try:
            connection.execute(sql, parameters)
            return
        except sqlite3.OperationalError as error:
            deadline = deadline or time.monotonic() + LOCK_TIMEOUT
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.0001 + os.urandom(1)[0] / 256_000)


# A connection must not cross a fork: the child would believe that it holds its parent's file locks.
_OPEN: "weakref.WeakSet[SqliteStore]" = weakref.WeakSet()
_PAUSED: list[SqliteStore] = []
_FORKING = threading.Lock()


def _before_fork() -> None:
    _FORKING.acquire()
    for store in list(_OPEN):
        store.pause()
        _PAUSED.append(store)


def _after_fork(in_child: bool) -> None:
    while _PAUSED:
        _PAUSED.pop().resume(in_child)
    _FORKING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
