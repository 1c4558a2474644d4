"""Reads a tenant's records newest first, with no index on their time.

Such an index would cost every call a write. A run's records lie together and in order, and the run
knows its last time, so a merge of the runs gives the same order.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush, heapreplace
from typing import Any

from runlatch.store.base import Store
from runlatch.store.schema import MAX_SEQ, SEQ_BITS, record_id

Position = tuple[int, int]  # a record's time and id
Found = tuple[Position, bytes | None]

NOW: Position = (2**62, 0)
RUNS_AT_ONCE = 400


class Newest:
    """The records before a position. Each comes with its body if it is a call's or a result's decision.

    One pass reads a limited number of runs. Where it ends with `more`, go on from its last position.
    """

    def __init__(
        self, store: Store, runs: str, values: Sequence[Any], tool: str | None, before: Position
    ) -> None:
        self._store, self._tool, self._before = store, tool, before
        source, values, limit = f"FROM runs {runs} AND started_at <= ?", [*values, before[0]], RUNS_AT_ONCE
        while True:  # every run that went on after the position may hold the next record
            # The runs that started last set a floor, which spares sorting all the others.
            youngest = f"SELECT updated_at {source} ORDER BY key DESC LIMIT ?"
            [(floor, count)] = store.query(
                f"SELECT min(updated_at), count(*) FROM ({youngest}) y", [*values, limit]
            )
            rows = store.query(
                f"SELECT updated_at, key, seq {source} AND updated_at >= ?"
                " ORDER BY updated_at DESC, key DESC LIMIT ?",
                [*values, floor if count == limit else 0, limit],
            )
            self._ends = [(at, record_id(key, seq)) for at, key, seq in rows]
            self.more = len(rows) == limit
            if not self.more or self._ends[-1] < before:
                break
            limit *= 8

    def __iter__(self) -> Iterator[Found]:
        heap: list[tuple[int, int, bytes | None, Iterator[Found]]] = []
        for end in self._ends:
            yield from self._drain(heap, end)
            for (at, record), body in (rest := self._run(end)):
                heappush(heap, (-at, -record, body, rest))
                break
        yield from self._drain(heap, self._ends[-1] if self.more else (0, 0))

    @staticmethod
    def _drain(
        heap: list[tuple[int, int, bytes | None, Iterator[Found]]], until: Position
    ) -> Iterator[Found]:
        while heap and (position := (-heap[0][0], -heap[0][1])) >= until:
            _, _, body, rest = heap[0]
            yield position, body
            if (following := next(rest, None)) is None:
                heappop(heap)
            else:
                (at, record), body = following
                heapreplace(heap, (-at, -record, body, rest))

    def _run(self, end: Position) -> Iterator[Found]:
        first, last = end[1] & ~MAX_SEQ | 1, end[1]
        if last >> SEQ_BITS == self._before[1] >> SEQ_BITS:
            last = min(last, self._before[1] - 1)
        elif end >= self._before:
            last = first + bisect_left(range(first, last + 1), self._before, key=self._position) - 1
        wanted, values = ("tool IS NOT NULL", []) if self._tool is None else ("tool = ?", [self._tool])
        select = (
            f"SELECT at, id, CASE WHEN kind = 'decision' AND {wanted} THEN body END"
            " FROM records WHERE id >= ? AND id <= ? ORDER BY id DESC"
        )
        size = 16
        while last >= first:
            for at, record, body in self._store.query(select, [*values, max(first, last - size + 1), last]):
                yield (at, record), body
            last, size = last - size, min(size * 4, 1024)

    def _position(self, record: int) -> Position:
        rows = self._store.query("SELECT at FROM records WHERE id = ?", (record,))
        return rows[0][0] if rows else 0, record
