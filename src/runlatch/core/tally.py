"""Tallies of calls, and the bounds on them while some calls are unconfirmed."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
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


class OpenTally:
    """The open calls of one subject. A call can leave it, so reading it never walks them."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._calls = 0
        self._gains: dict[str, Decimal] = {}
        self._losses: dict[str, Decimal] = {}
        self._numbers: defaultdict[str, list[Decimal]] = defaultdict(list)  # in order of size
        self._holders: defaultdict[str, dict[str, int]] = defaultdict(dict)  # how many calls have each value
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self._calls += 1
        for name, number in entry.numbers.items():
            sums = self._gains if number >= 0 else self._losses
            sums[name] = EXACT.add(sums.get(name, ZERO), number)
            insort(self._numbers[name], number)
        for name, values in entry.values.items():
            holders = self._holders[name]
            for value in values:
                holders[value] = holders.get(value, 0) + 1

    def remove(self, entry: Entry) -> None:
        self._calls -= 1
        for name, number in entry.numbers.items():
            sums, numbers = self._gains if number >= 0 else self._losses, self._numbers[name]
            sums[name] = Decimal(exact(EXACT.subtract(sums[name], number)))  # or 5 would come back as 5.00
            del numbers[bisect_left(numbers, number)]
        for name, values in entry.values.items():
            holders = self._holders[name]
            for value in values:
                holders[value] -= 1
                if not holders[value]:
                    del holders[value]

    def tally(self) -> Tally:
        maximums = {name: numbers[-1] for name, numbers in self._numbers.items() if numbers}
        values = {name: set(islice(holders, MAX_LIST + 1)) for name, holders in self._holders.items()}
        return Tally(self._calls, dict(self._gains), dict(self._losses), maximums, values)


class Book(Struct, array_like=True, dict=True):
    """The tallies of a run or a window, by subject and standing."""

    confirmed: dict[str, Tally] = {}
    doubtful: dict[str, Tally] = {}
    open: dict[str, Entry] = {}  # by operation, so that a retry counts once

    def __post_init__(self) -> None:
        self._open_tallies: dict[str, OpenTally] = {}  # of the subjects that were read; never stored

    def move(self, operation: str, entry: Entry, standing: Standing) -> None:
        if standing == "open" and not entry.subjects:
            return
        if self._open_tallies:
            self._follow(self.open.get(operation), entry if standing == "open" else None)
        if standing == "open":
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

    def _follow(self, leaving: Entry | None, joining: Entry | None) -> None:
        for entry, change in ((leaving, OpenTally.remove), (joining, OpenTally.add)):
            if entry is not None:
                for subject in self._open_tallies.keys() & entry.subjects:
                    change(self._open_tallies[subject], entry)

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
        if subject not in self._open_tallies:
            entries = (entry for entry in self.open.values() if subject in entry.subjects)
            self._open_tallies[subject] = OpenTally(entries)
        earlier_try = self.open.get(proposed)  # which is left out, so that the operation counts once
        self._follow(earlier_try, None)
        tally = self._open_tallies[subject].tally()
        self._follow(None, earlier_try)
        if subject in self.doubtful:
            tally.merge(self.doubtful[subject])
        return tally
