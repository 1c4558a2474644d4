"""Remembers which calls fed each fact, so that a match can name them. The engine keeps only totals."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import cache

from runlatch.core import records
from runlatch.core.program import Plan, Program
from runlatch.core.series import Series
from runlatch.engine.protocol import RunRef, Verdict
from runlatch.replay.findings import Cause, Mention, mention
from runlatch.replay.transcripts import Call

SHOWN_CALLS = 3
REMEMBERED_OWNERS = 2000

# Most calls are never mentioned, so each is described only on demand.
Source = Callable[[], Mention]


class Feed:
    """The latest calls of one tally, or the latest way to each step of one sequence."""

    def __init__(self) -> None:
        self.calls = 0
        self.latest: deque[tuple[int, Source]] = deque(maxlen=SHOWN_CALLS)
        self.ways: dict[int, tuple[Source, ...]] = {-1: ()}

    def add(self, source: Source, at: int, steps: list[int]) -> None:
        self.calls += 1
        self.latest.append((at, source))
        self.ways |= {step: (*self.ways[step - 1], source) for step in steps if step - 1 in self.ways}


class SharedFeeds:
    """The feeds of windows and sequences that span runs, for the owners seen most recently."""

    def __init__(self) -> None:
        self._feeds: OrderedDict[tuple[Series, str], Feed] = OrderedDict()

    def get(self, series: Series, run: RunRef, call: records.Call | None) -> Feed:
        key = series, series.owner(run.agent, run.principal, call)
        feed = self._feeds.setdefault(key, Feed())
        self._feeds.move_to_end(key)
        if len(self._feeds) > REMEMBERED_OWNERS:
            self._feeds.popitem(last=False)
        return feed


class Chains:
    """One run's earlier steps."""

    def __init__(self, program: Program, shared: SharedFeeds, run: RunRef, run_id: str) -> None:
        self._program, self._shared, self._run, self._run_id = program, shared, run, run_id
        self._by_record: dict[int, Source] = {}
        self._by_operation: dict[str, Source] = {}
        self._feeds: dict[str | Series, Feed] = {}

    def source(self, call: Call) -> Source:
        return cache(lambda: mention(self._run_id, call, self._program.rulebook.tools.get(call.tool)))

    def add_text(self, record: int) -> None:
        self._by_record[record] = lambda: Mention(self._run_id)

    def add_call(self, record: int, source: Source, call: records.Call, at: int) -> None:
        self._by_record[record] = source
        self._by_operation.setdefault(call.operation, source)
        for subject in call.entry().subjects:
            self._own(subject).add(source, at, [])
        for series in self._program.run_sequences:
            if series.is_fed_by(call):
                self._own(series).add(source, at, series.hits(call))
        for series in self._program.shared_series:
            if series.is_fed_by(call):
                # These outlive the run, so they must not hold on to it.
                self._shared.get(series, self._run, call).add(_kept(source()), at, series.hits(call))

    def _own(self, key: str | Series) -> Feed:
        if key not in self._feeds:
            self._feeds[key] = Feed()
        return self._feeds[key]

    def explain(
        self, match: records.Match, verdict: Verdict, plan: Plan, call: records.Call | None, at: int
    ) -> tuple[tuple[Cause, ...], int]:
        """The earlier steps behind a match, and how many more there were. Ask before adding the call."""
        roles: dict[Mention, list[str]] = {}
        for source, role in self._causes(match, verdict, plan, call, at):
            if role not in roles.setdefault(source(), []):
                roles[source()].append(role)
        chain = [Cause(step, "; ".join(parts)) for step, parts in roles.items()]
        chain.sort(key=lambda cause: (cause.source.number or 0) if cause.source.run == self._run_id else -1)
        subjects = {path.subject for name, path in plan.own.items() if name in match.fields and path.subject}
        earlier = max((self._own(subject).calls - SHOWN_CALLS for subject in subjects), default=0)
        return tuple(chain), max(earlier, 0)

    def _causes(
        self, match: records.Match, verdict: Verdict, plan: Plan, call: records.Call | None, at: int
    ) -> Iterator[tuple[Source, str]]:
        trace = call.trace if call else None
        if trace and (match.rule == "ledger-instruction" or "context.action.provenance" in match.fields):
            for origin in trace.origins:
                if origin.seq in self._by_record:
                    role = f"'{origin.argument}' {origin.why}" if origin.argument else origin.why
                    yield self._by_record[origin.seq], role
        if call and call.previous and match.rule in ("ledger-retry", "identity-conflict"):
            yield self._by_operation[call.previous.operation], "the earlier try"
        for label in trace.flows if trace and "context.action.flows" in match.fields else ():
            yield from (
                (source, f"its result is {label}") for _, source in self._own(f"labels.{label}").latest
            )
        for name in match.fields:
            if (path := plan.own.get(name) or plan.shared.get(name)) is None:
                continue
            series = path.series
            if series is None or series.per == "run":
                feed = self._own(series or path.subject)
            else:
                feed = self._shared.get(series, self._run, call)
            if series is None or not series.steps:
                since = at - series.period if series and series.period else 0
                role = f"counts in the window {name.split('.')[2]}" if series else f"counts in {path.subject}"
                yield from ((source, role) for fed_at, source in feed.latest if fed_at >= since)
            elif verdict.evaluated.get(name):
                last = len(series.steps) - 1
                completes = call is not None and last in series.hits(call) and last - 1 in feed.ways
                for step, source in enumerate(feed.ways.get(last - 1 if completes else last, ()), 1):
                    yield source, f"step {step} of {name.split('.')[2]}"


def _kept(described: Mention) -> Source:
    return lambda: described
