"""A compact set of marks that knows where each first appeared."""

from bisect import bisect_right
from collections.abc import Sequence

from runlatch.core.provenance.marks import MARK_SIZE

_SCANS_BEFORE_FILING = 256


class Shelf:
    """New marks lie in one heap, which is searched whole.

    Filing a mark costs about as much as a few hundred scans over it. So a process that asks one
    question never files, and one that asks many pays a flat price for each.
    """

    __slots__ = ("_buckets", "_ends", "_heap", "_places", "_scans")

    def __init__(self) -> None:
        self._heap = bytearray()
        self._ends: list[int] = []
        self._places: list[int] = []
        self._scans = 0
        self._buckets: dict[int, bytearray] = {}

    def add(self, place: int, marks: bytes) -> None:
        self._heap += marks
        self._ends.append(len(self._heap))
        self._places.append(place)

    def first(self, mark: bytes) -> int | None:
        """The place of the earliest addition that held the mark."""
        if self._heap:
            self._expect_scans(1)
        # A match astride two marks is as unlikely as a collision of digests.
        bucket = self._buckets.get(mark[1] << 4 | mark[2] >> 4)
        if bucket and (at := bucket.find(mark)) >= 0:
            return int.from_bytes(bucket[at + MARK_SIZE : at + MARK_SIZE + 4])
        at = self._heap.find(mark)
        return self._places[bisect_right(self._ends, at)] if at >= 0 else None

    def sift(self, digests: Sequence[bytes]) -> list[bytes]:
        """The digests that it holds under any tag. Of a long text's, most are in no mark at all."""
        if self._heap:
            self._expect_scans(len(digests))
        heap, buckets = self._heap, self._buckets
        return [
            each
            for each in digests
            if buckets.get(each[0] << 4 | each[1] >> 4, b"").find(each) >= 0
            or (heap and heap.find(each) >= 0)
        ]

    def _expect_scans(self, count: int) -> None:
        self._scans += count
        if self._scans > _SCANS_BEFORE_FILING:
            self._file()

    def _file(self) -> None:
        heap, start = bytes(self._heap), 0
        for end, place in zip(self._ends, self._places, strict=True):
            suffix = place.to_bytes(4)
            for at in range(start, end, MARK_SIZE):
                mark = heap[at : at + MARK_SIZE]
                bucket = self._buckets.setdefault(mark[1] << 4 | mark[2] >> 4, bytearray())
                if bucket.find(mark) < 0:
                    bucket += mark + suffix
            start = end
        self._heap, self._ends, self._places, self._scans = bytearray(), [], [], 0
