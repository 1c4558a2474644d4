"""State that follows time: rolling windows, and progress through a sequence of steps.

A series is named by what it measures, not by its name in a configuration, so renaming a window or
changing the rules around it keeps its counts.
"""

from typing import Any

from msgspec import Struct

from runlatch.core.bounds import MAYBE, Truth
from runlatch.core.records import Call
from runlatch.core.tally import Book, Entry, Standing, Tally
from runlatch.core.values import content_hash

BUCKETS = 60
MAX_OPEN_STEPS = 64
NEVER = -1


class Series(Struct, frozen=True, omit_defaults=True, kw_only=True, cache_hash=True):
    """One subject's window, or a sequence (which has `steps`)."""

    per: str  # run, agent, principal, tenant or argument.NAME
    period: int | None
    subject: str = ""
    lists: tuple[str, ...] = ()  # only the lists that rules read are kept, so the row stays small
    steps: tuple[str, ...] = ()

    def name(self) -> str:
        return content_hash(self)[:16]

    def hits(self, call: Call) -> list[int]:
        return [index for index, step in enumerate(self.steps) if step == call.tool or step in call.labels]

    def entry(self, call: Call) -> Entry | None:
        if not self.is_fed_by(call):
            return None
        values = {name: call.values[name] for name in self.lists if name in call.values}
        return Entry((self.subject,), call.numbers, values)

    def is_fed_by(self, call: Call) -> bool:
        if self.steps:
            return bool(self.hits(call))
        return not call.repeat and self.subject in call.entry().subjects

    def owner(self, agent: str, principal: str | None, call: Call | None) -> str:
        """Whose window this is. Calls with no principal or argument share one."""
        if self.per.startswith("argument."):
            return call.keys.get(self.per.removeprefix("argument."), "") if call else ""
        return {"agent": agent, "principal": principal or ""}.get(self.per, "")


class Window(Struct, array_like=True):
    """A running total. The closed buckets lie apart, and are touched only when a new one opens."""

    bucket: int
    total: Book
    current: Book
    opened: dict[str, int] = {}  # the bucket of each open operation

    def is_due(self, series: Series, now: int) -> bool:
        return bucket_at(series, now) > self.bucket

    def roll(self, series: Series, now: int, closed: dict[int, Book]) -> dict[int, Book]:
        """Opens the bucket of `now`, and returns the closed ones that still count."""
        closed = {**closed, self.bucket: self.current}
        self.bucket, self.current = bucket_at(series, now), Book()
        edge = self.bucket - BUCKETS
        closed = {at: book for at, book in closed.items() if at >= edge and (book.confirmed or book.doubtful)}
        self.opened = {operation: at for operation, at in self.opened.items() if at >= edge}
        self.total = Book(open={operation: self.total.open[operation] for operation in self.opened})
        for at, book in closed.items():
            # Part of the oldest bucket is past the period: it counts against a limit, never toward one.
            confirmed = self.total.doubtful if at == edge else self.total.confirmed
            for totals, tallies in ((confirmed, book.confirmed), (self.total.doubtful, book.doubtful)):
                for subject, tally in tallies.items():
                    totals.setdefault(subject, Tally()).merge(tally)
        return closed

    def move(self, series: Series, call: Call, standing: Standing, now: int) -> None:
        if (entry := series.entry(call)) is None:
            return
        self.total.move(call.operation, entry, standing)
        if standing == "open":
            self.opened[call.operation] = self.bucket
        else:
            self.opened.pop(call.operation, None)
            self.current.move(call.operation, entry, standing)


def bucket_at(series: Series, now: int) -> int:
    return now * BUCKETS // (series.period or 1)


def _later(one: list[int], other: list[int]) -> list[int]:
    return list(map(max, one, other))


class Progress(Struct, array_like=True):
    """For each step, the latest time at which a chain that reaches it began.

    Calls are ordered by admission: a call's arguments were fixed by then.
    """

    sure: list[int]
    possible: list[int]
    open: dict[str, tuple[list[int], list[int]]] = {}  # what each open call would add to the two

    def _reach(self, series: Series, call: Call, now: int) -> tuple[list[int], list[int]]:
        hits, possible = series.hits(call), self._possible(call.operation)
        sure, possible = (
            [start if index in hits else NEVER for index, start in enumerate([now, *reached[:-1]])]
            for reached in (self.sure, possible)
        )
        return sure, possible

    def _possible(self, proposed: str) -> list[int]:
        possible = self.possible
        for operation, (_, reached) in self.open.items():
            if operation != proposed:
                possible = _later(possible, reached)
        return possible

    def move(self, series: Series, call: Call, standing: Standing, now: int) -> None:
        if not series.hits(call):
            return
        if standing == "open":
            self.open[call.operation] = self._reach(series, call, now)
            if len(self.open) > MAX_OPEN_STEPS:
                self.possible = _later(self.possible, self.open.pop(next(iter(self.open)))[1])
            return
        admitted = self.open.pop(call.operation, None)
        if standing == "nowhere":
            return
        sure, possible = admitted or self._reach(series, call, now)
        self.possible = _later(self.possible, possible)
        if standing == "confirmed":
            # Without its admission, only a first step is known to be in order.
            self.sure = _later(self.sure, sure if admitted else [sure[0]] + [NEVER] * (len(sure) - 1))

    def matched(self, series: Series, proposed: Call | None, now: int) -> Truth:
        sure, possible = self.sure[-1], self._possible("")[-1]
        if proposed is not None:
            reached = self._reach(series, proposed, now)
            sure, possible = max(sure, reached[0][-1]), max(possible, reached[1][-1])
        since = 0 if series.period is None else max(0, now - series.period)
        return sure >= since or (possible >= since and MAYBE)


def fresh(series: Series, now: int) -> Any:
    if series.steps:
        return Progress([NEVER] * len(series.steps), [NEVER] * len(series.steps))
    return Window(bucket_at(series, now), Book(), Book())
