"""Group commit: one sync of SQLite's log serves every commit that came before it."""

import os
import threading
import time

_sync = getattr(os, "fdatasync", os.fsync)

# Where many threads are writing, a sync waits for half of them, up to GROUP, while they keep coming.
GROUP = 8
PATIENCE = 0.003  # seconds for each
RECENT = 0.1  # seconds for which a thread counts as writing


class Flusher:
    def __init__(self, log: str) -> None:
        self._log = log
        self._descriptor: int | None = None
        self._lock = threading.Lock()
        self._arrived, self._finished = threading.Condition(self._lock), threading.Condition(self._lock)
        self._asked = self._synced = 0
        self._leading = False
        self._writers: dict[int, float] = {}  # the latest threads, and when each last came

    def flush(self) -> None:
        with self._lock:
            self._asked = ticket = self._asked + 1
            self._note_writer()
            if self._leading:
                self._arrived.notify()
                self._finished.wait_for(lambda: self._synced >= ticket or not self._leading)
                if self._synced >= ticket:
                    return
            self._leading = True
            try:
                self._lead()
            finally:
                self._leading = False
                self._finished.notify_all()

    def _note_writer(self) -> None:
        thread = threading.get_ident()
        self._writers.pop(thread, None)
        self._writers[thread] = time.monotonic()
        if len(self._writers) > 2 * GROUP:
            del self._writers[next(iter(self._writers))]

    def _lead(self) -> None:
        if len(self._writers) > 1:
            since = time.monotonic() - RECENT
            wanted = sum(seen > since for seen in self._writers.values()) // 2
            while self._asked - self._synced < wanted and self._arrived.wait(PATIENCE):
                pass
        covered = self._asked
        self._lock.release()
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._log, os.O_RDWR)
            _sync(self._descriptor)
        except FileNotFoundError:
            pass  # SQLite removes the log only after it has synced all of it into the database
        finally:
            self._lock.acquire()
        self._synced = covered

    def close(self) -> None:
        with self._lock:
            self._finished.wait_for(lambda: not self._leading)
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
