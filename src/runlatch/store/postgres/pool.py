"""Connections, opened on demand. Having no thread of its own, the pool starts quickly and survives a fork."""

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress

import psycopg

from runlatch.store.base import LOCK_TIMEOUT, Row, Statement
from runlatch.store.postgres.address import Address
from runlatch.store.postgres.session import Rejected, Session

FAILURES = (psycopg.Error, Rejected, OSError)


class Pool:
    def __init__(self, address: Address, size: int) -> None:
        self.address, self._size = address, size
        self._empty()
        _POOLS.add(self)

    def _empty(self) -> None:
        self._places = threading.Semaphore(self._size)
        self._idle: list[Session] = []
        self._open: set[Session] = set()

    def start(self, statements: Sequence[Statement]) -> tuple[Session, list[list[Row]]]:
        """Lends a session that has run these statements, which must commit nothing.

        So where the server has closed an idle connection, they can run again on another.
        """
        if not self._places.acquire(timeout=LOCK_TIMEOUT):
            raise self.address.failure(f"all {self._size} of this process's connections are busy")
        try:
            with suppress(IndexError, psycopg.OperationalError):
                return self._run(self._idle.pop(), statements)
            self.close()  # what ended one idle connection has ended the others
            session = Session(self.address)
            self._open.add(session)
            return self._run(session, statements)
        except BaseException as error:
            self._places.release()
            if isinstance(error, FAILURES):
                raise self.address.failure(error) from None
            raise

    def _run(self, session: Session, statements: Sequence[Statement]) -> tuple[Session, list[list[Row]]]:
        try:
            return session, session.start(statements)
        except BaseException:
            self._close(session)
            raise

    def give_back(self, session: Session) -> None:
        self._idle.append(session)
        self._places.release()

    def discard(self, session: Session) -> None:
        self._close(session)
        self._places.release()

    def _close(self, session: Session) -> None:
        self._open.discard(session)
        session.close()

    def close(self) -> None:
        """Closes the idle connections."""
        with suppress(IndexError):
            while True:
                self._close(self._idle.pop())

    def disown(self) -> None:
        """A child must neither speak on its parent's connections, nor keep their locks alive."""
        for session in self._open:
            with suppress(OSError):
                os.close(session.socket)
        self._empty()


_POOLS: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def _disown_in_child() -> None:
    for pool in _POOLS:
        pool.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_in_child)
