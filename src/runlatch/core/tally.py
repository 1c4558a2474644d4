"""Tallies of calls, and the bounds on them while some calls are unconfirmed."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from runlatch.core.bounds import OVERFLOW, roster, span
from runlatch.core.values import EXACT, exact

MAX_LIST = 256
ZERO = Decimal(0)

Measure = Literal["calls", "argValues", "numericSums", "numericMaximums"]

# Where a call counts. `open` may still go either way; `doubtful` never will be confirmed.
Standing = Literal["open", "doubtful", "confirmed", "nowhere"]


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """What one call adds to the tally of each subject, such as `tools.pay` or `labels.external`."""

    subjects: tuple[str, ...]
    numbers: dict[str, Decimal]
    values: dict[str, tuple[str, ...]]


class Tally(Struct, array_like=True):
    """Only ever grows. Negative numbers are summed apart, because they pull a bound the other way."""

    calls: int = 0
    gains: dict[str, Decimal] = {}
    losses: dict[str, Decimal] = {}
    maximums: dict[str, Decimal] = {}
    values: dict[str, set[str]] = {}

    def add(self, entry: Entry) -> None:
        self.calls += 1
        for name, number in entry.numbers.items():
            sums = self.gains if number >= 0 else self.losses
            sums[name] = EXACT.add(sums.get(name, ZERO), number)
            if number >= self.maximums.get(name, number):
                self.maximums[name] = number
        for name, values in entry.values.items():
            self._list(name, values)

    def merge(self, other: "Tally") -> None:
        self.calls += other.calls
        for sums, more in ((self.gains, other.gains), (self.losses, other.losses)):
            for name, number in more.items():
                sums[name] = EXACT.add(sums.get(name, ZERO), number)
        for name, number in other.maximums.items():
            self.maximums[name] = max(number, self.maximums.get(name, number))
        for name, values in other.values.items():
            self._list(name, sorted(values))

    def _list(self, name: str, values: Iterable[str]) -> None:
        kept = self.values.setdefault(name, set())
        for value in values:
            if len(kept) > MAX_LIST:  # one past the cap marks the overflow
                return
            kept.add(value)

    def total(self, name: str) -> Decimal:
        gained = self.gains.get(name, ZERO)
        return EXACT.add(gained, self.losses[name]) if name in self.losses else gained

    def facts(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "argValues": {name: sorted(values)[:MAX_LIST] for name, values in self.values.items()},
            "numericSums": {name: exact(self.total(name)) for name in self.maximums},
            "numericMaximums": {name: exact(number) for name, number in self.maximums.items()},
        }


EMPTY = Tally()


class Book(Struct, array_like=True):
    """The tallies of a run or a window, by subject and standing."""

    confirmed: dict[str, Tally] = {}
    doubtful: dict[str, Tally] = {}
    open: dict[str, Entry] = {}  # by operation, so that a retry counts once

    def move(self, operation: str, entry: Entry, standing: Standing) -> None:
        if standing == "open":
            if entry.subjects:
                self.open[operation] = entry
            return
        self.open.pop(operation, None)
        if standing != "nowhere":
            tallies = self.confirmed if standing == "confirmed" else self.doubtful
            for subject in entry.subjects:
                if (tally := tallies.get(subject)) is None:
                    tally = tallies[subject] = Tally()
                if subject.startswith("labels.") or not (entry.numbers or entry.values):
                    tally.calls += 1
                else:
                    tally.add(entry)

    def read(self, subject: str, measure: Measure, name: str, operation: str, proposed: Entry | None) -> Any:
        """A fact, as if the proposed operation had run; its bounds where they differ."""
        if proposed is not None and subject not in proposed.subjects:
            proposed = None
        sure = self.confirmed.get(subject, EMPTY)
        unsure = self._unconfirmed(subject, operation) if self.open or self.doubtful else EMPTY
        if measure == "calls":
            calls = sure.calls + (proposed is not None)
            return calls if unsure is EMPTY else span(calls, calls + unsure.calls)
        if measure == "argValues":
            listed = {*sure.values.get(name, ()), *(proposed.values.get(name, ()) if proposed else ())}
            possible = listed.union(unsure.values.get(name, ()))
            if len(possible) > MAX_LIST:
                return OVERFLOW
            return roster([(value, value in listed) for value in sorted(possible)])
        number = proposed.numbers.get(name) if proposed else None
        if measure == "numericSums":
            total = sure.total(name) if number is None else EXACT.add(sure.total(name), number)
            if unsure is EMPTY:
                return total
            return span(*(EXACT.add(total, sums.get(name, ZERO)) for sums in (unsure.losses, unsure.gains)))
        largest = sure.maximums.get(name, number)
        if largest is None:  # 0 until a call counts, and then it can be below that
            return span(unsure.losses.get(name, ZERO), max(ZERO, unsure.maximums.get(name, ZERO)))
        if number is not None and number > largest:
            largest = number
        return largest if unsure is EMPTY else span(largest, max(largest, unsure.maximums.get(name, largest)))

    def _unconfirmed(self, subject: str, proposed: str) -> Tally:
        tally = Tally()
        if subject in self.doubtful:
            tally.merge(self.doubtful[subject])
        for operation, entry in self.open.items():
            if subject in entry.subjects and operation != proposed:
                tally.add(entry)
        return tally
