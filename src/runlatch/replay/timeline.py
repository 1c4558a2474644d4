"""Puts the events of many runs on one clock."""

import heapq
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import count

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from runlatch.core.errors import Unavailable
from runlatch.replay.transcripts import Event, Transcript
from runlatch.replay.transcripts.records import OnFault, reporting

# Runs with no times follow one another from here (2001), far from the runs that have them.
UNTIMED_START = 10**12


class Moment(Struct, frozen=True):
    """One event of a run, or with no event its end. `key` is unique, as a recorded id may not be."""

    at: int
    key: int
    run: Transcript
    event: Event | None


def _start(run: Transcript) -> int | None:
    return next((event.at for event in run.events if event.at is not None), None)


def _moments(key: int, run: Transcript, at: int) -> Iterator[Moment]:
    for event in run.events:
        at = max(at, event.at or 0)
        yield Moment(at, key, run, event)
    yield Moment(at, key, run, None)


def one_by_one(runs: Iterable[Transcript]) -> Iterator[Moment]:
    """Each run in turn, which is enough when no rule looks across runs."""
    for key, run in enumerate(runs):
        yield from _moments(key, run, _start(run) or UNTIMED_START + key)


def by_time(
    runs: Iterable[Transcript], on_fault: OnFault, on_progress: Callable[[int, int], None]
) -> Iterator[Moment]:
    """The events of all runs in the order of their times, whatever the order of the files.

    Runs wait their turn in SQLite's nameless temporary database, under a key that only this
    process has. So memory holds only the runs that overlap, and the disk holds nothing readable.
    """
    cipher, waiting = AESGCM(AESGCM.generate_key(256)), 0
    try:
        with closing(sqlite3.connect("")) as spool:
            spool.execute("CREATE TABLE runs (key INTEGER PRIMARY KEY, start INTEGER, body BLOB)")
            spool.execute("CREATE INDEX runs_by_start ON runs (start)")
            for key, run in enumerate(runs):
                if (start := _start(run)) is None:
                    yield from _moments(key, run, UNTIMED_START + key)
                    continue
                with reporting(run.place, on_fault):
                    body = cipher.encrypt(key.to_bytes(12), pickle.dumps(run), None)
                    spool.execute("INSERT INTO runs VALUES (?, ?, ?)", (key, start, body))
                    waiting += 1

            def started() -> Iterator[Iterator[Moment]]:
                rows = spool.execute("SELECT key, start, body FROM runs ORDER BY start, key")
                for done, (key, start, body) in enumerate(rows):
                    on_progress(done, waiting)
                    yield _moments(key, pickle.loads(cipher.decrypt(key.to_bytes(12), body, None)), start)

            yield from _merged(started())
    except sqlite3.Error as error:
        raise Unavailable(f"The runs cannot be sorted in the temporary folder: {error}.") from None


def _merged(runs: Iterator[Iterator[Moment]]) -> Iterator[Moment]:
    """Merges runs that come in the order of their starts, opening each only when its time has come."""
    heap: list[tuple[int, int, Moment, Iterator[Moment]]] = []

    def until(limit: float) -> Iterator[Moment]:
        while heap and heap[0][0] <= limit:
            _, order, moment, rest = heapq.heappop(heap)
            yield moment
            if following := next(rest, None):
                heapq.heappush(heap, (following.at, order, following, rest))

    for order, moments in zip(count(), runs):
        first = next(moments)
        yield from until(first.at)
        heapq.heappush(heap, (first.at, order, first, moments))
    yield from until(float("inf"))
