"""Group commit: one sync of SQLite's log serves every commit that came before it."""

import os
import threading
from contextlib import suppress
from itertools import count

_sync = getattr(os, "fdatasync", os.fsync)


class Flusher:
    def __init__(self, log: str, writing: "threading.Lock") -> None:
        self._log, self._writing = log, writing
        self._descriptor: int | None = None
        self._syncing = threading.Lock()
        self._tickets = count(1)
        self._synced = 0

    def flush(self) -> None:
        ticket = next(self._tickets)
        with self._syncing:
            if self._synced > ticket:
                return
            # SQLite removes the log only after it has synced all of it into the database.
            with suppress(FileNotFoundError):
                if self._descriptor is None:
                    self._descriptor = os.open(self._log, os.O_RDWR)
                covered = next(self._tickets)
                _sync(self._descriptor)
                self._synced = covered

    def close(self) -> None:
        with self._syncing:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
