"""Empties one channel's part of the outbox, on a thread that lives only while something waits there."""

import logging
import random
import threading
from contextlib import suppress

from runlatch.core.errors import Unavailable
from runlatch.engine.notify.receiver import Failure, Receiver
from runlatch.store.base import Statement, Store, transaction

BACKOFF = (5, 30, 120, 600, 1800, 3600, 7200, 21_600, 43_200)  # seconds after each failed try but the last
MAX_TRIES = len(BACKOFF) + 1
LEASE = 60_000
STORE_RETRY = 5.0  # seconds

_NEXT = (
    "SELECT o.id, o.tries, o.body, o.due_at, coalesce(p.ends_at, 0) FROM outbox o"
    " LEFT JOIN outbox_pauses p ON p.tenant = o.tenant AND p.channel = o.channel"
    " WHERE o.tenant = ? AND o.channel = ? ORDER BY o.due_at, o.id LIMIT 1"
)
_ROW = "WHERE tenant = ? AND channel = ? AND id = ?"
_TAKE = f"UPDATE outbox SET tries = tries + 1, due_at = ? {_ROW} AND tries = ? RETURNING id"
_PUT_OFF = f"UPDATE outbox SET due_at = ? {_ROW} AND tries = ?"
_REMOVE = f"DELETE FROM outbox {_ROW}"
_PAUSE = (
    "INSERT INTO outbox_pauses VALUES (?, ?, ?)"
    " ON CONFLICT (tenant, channel) DO UPDATE SET ends_at = excluded.ends_at"
)

log = logging.getLogger("runlatch.notify")


class Courier:
    def __init__(self, store: Store, tenant: str, channel: str, receiver: Receiver) -> None:
        self._store, self._receiver, self.which = store, receiver, (tenant, channel)
        self.reset()

    def reset(self) -> None:
        """A forked child has none of its parent's threads."""
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._is_woken = self._is_finishing = False

    def wake(self) -> None:
        with self._changed:
            self._is_woken, self._is_finishing = True, False
            self._changed.notify()
            if self._thread is None or not self._thread.is_alive():
                thread = threading.Thread(target=self._work, name="runlatch-notify", daemon=True)
                with suppress(RuntimeError):  # the process is ending, or has no thread to spare
                    thread.start()
                    self._thread = thread

    def wake_if_waiting(self) -> None:
        if self._store.query(_NEXT, self.which):
            self.wake()

    def finish(self) -> threading.Thread | None:
        """Has the thread end once nothing is due."""
        with self._changed:
            self._is_finishing = True
            self._changed.notify()
            return self._thread

    def _work(self) -> None:
        wait: float | None = 0
        while self._rest(wait):
            try:
                wait = self._send_next()
            except Unavailable:
                wait = STORE_RETRY

    def _rest(self, wait: float | None) -> bool:
        """Returns whether to go on."""
        with self._changed:
            if wait:
                self._changed.wait_for(lambda: self._is_woken or self._is_finishing, wait)
            if not self._is_woken and (wait is None or (wait and self._is_finishing)):
                self._thread = None
                return False
            self._is_woken = False
            return True

    def _send_next(self) -> float | None:
        """Returns the seconds until something may be due, or None where nothing waits."""
        if not (rows := self._store.query(_NEXT, self.which)):
            return None
        [(message_id, tries, notice, due_at, paused_until)] = rows
        if (early := max(due_at, paused_until) - self._store.now()) > 0:
            return float(early / 1000)
        row = (*self.which, message_id)
        with transaction(self._store, []) as begun:
            [taken] = begun.read((_TAKE, (begun.now + LEASE, *row, tries)))
            begun.commit([], durable=False)
        if taken:
            is_spent = tries >= MAX_TRIES
            failure = (
                Failure("its last try was cut short") if is_spent else self._receiver.send(message_id, notice)
            )
            with transaction(self._store, []) as begun:
                begun.commit(self._conclude(row, tries + 1, failure, begun.now), durable=False)
        return 0

    def _conclude(
        self, row: tuple[str, ...], tries: int, failure: Failure | None, now: int
    ) -> list[Statement]:
        if failure is None:
            return [(_REMOVE, row)]
        writes: list[Statement] = []
        if failure.pause:
            writes.append((_PAUSE, (*self.which, now + int(failure.pause * 1000))))
        if failure.is_final or tries >= MAX_TRIES:
            log.error("%s: a notification failed (%s), and is dropped.", self._receiver.name, failure.cause)
            return [*writes, (_REMOVE, row)]
        log.warning(
            "%s: a notification failed (%s), and will be tried again.", self._receiver.name, failure.cause
        )
        delay = int(BACKOFF[tries - 1] * random.uniform(1000, 1200))
        return [*writes, (_PUT_OFF, (now + delay, *row, tries))]
