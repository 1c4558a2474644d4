"""Sums findings up, in a size that does not depend on the number of runs."""

from collections import Counter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from runlatch.core.records import Match
from runlatch.core.rulebook import STRENGTH, Decision
from runlatch.replay.findings import Finding, Hit

MAX_KINDS = 500
EXAMPLES = 5


class RuleTotal(Struct):
    match: Match
    matches: int = 0
    runs: int = 0


class Example(Struct, frozen=True):
    finding: Finding
    hit: Hit


class Kind(Struct):
    """Chains that are alike: one rule, at one tool, after the same tools."""

    matches: int = 0
    examples: list[Example] = field(default_factory=list)

    @property
    def match(self) -> Match:
        return self.examples[0].hit.match

    def add(self, finding: Finding, hit: Hit) -> None:
        self.matches += 1
        if len(self.examples) < EXAMPLES:
            # The call's mention is enough. Its arguments can be large.
            self.examples.append(Example(replace(finding, call=None), hit))


def _weight(total: RuleTotal | Kind) -> tuple[Any, ...]:
    return total.match.shadow, -STRENGTH[total.match.decision], -total.matches


class Kinds:
    def __init__(self) -> None:
        self._kinds: dict[tuple[Any, ...], Kind] = {}
        self.left_out = 0

    def add(self, finding: Finding, hit: Hit) -> None:
        sources = frozenset(cause.source.tool for cause in hit.chain)
        tool = finding.call and finding.call.tool
        key = hit.match.rule, hit.match.decision, hit.match.reason, finding.gate, tool, sources
        if key in self._kinds or len(self._kinds) < MAX_KINDS:
            self._kinds.setdefault(key, Kind()).add(finding, hit)
        else:
            self.left_out += 1

    def ranked(self) -> list[Kind]:
        """Each rule's most common kind comes first, so that a noisy rule cannot hide a rare one."""
        kinds = sorted(self._kinds.values(), key=_weight)
        leaders = {kind.match.rule: kind for kind in reversed(kinds)}
        return sorted(kinds, key=lambda kind: leaders[kind.match.rule] is not kind)


class Summary:
    """What one configuration would have done."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.runs = self.stopped_runs = 0
        self.calls: Counter[Decision] = Counter()
        self.kinds = Kinds()
        self._rules: dict[tuple[str, Decision], RuleTotal] = {}
        self._open_runs: dict[int, set[tuple[str, Decision]]] = {}
        self._stopped: set[int] = set()

    def add(self, key: int, finding: Finding) -> None:
        if finding.gate == "tool_call":
            self.calls[finding.decision] += 1
        if finding.stops:
            self._stopped.add(key)
        for hit in finding.hits:
            rule = hit.match.rule, hit.match.decision
            self._rules.setdefault(rule, RuleTotal(hit.match)).matches += 1
            self._open_runs.setdefault(key, set()).add(rule)
            self.kinds.add(finding, hit)

    def end_run(self, key: int) -> None:
        self.runs += 1
        self.stopped_runs += key in self._stopped
        self._stopped.discard(key)
        for rule in self._open_runs.pop(key, ()):
            self._rules[rule].runs += 1

    def rules(self) -> list[RuleTotal]:
        return sorted(self._rules.values(), key=_weight)


class Comparison:
    """Where a second configuration decides otherwise than the first."""

    def __init__(self) -> None:
        self.changes: Counter[tuple[Decision, Decision]] = Counter()
        self.stricter, self.looser = Kinds(), Kinds()

    def add(self, first: Finding, second: Finding) -> None:
        if first.decision == second.decision:
            return
        self.changes[first.decision, second.decision] += 1
        is_stricter = STRENGTH[second.decision] > STRENGTH[first.decision]
        kinds, finding = (self.stricter, second) if is_stricter else (self.looser, first)
        for hit in finding.hits:
            if hit.match.decision == finding.decision and not hit.match.shadow:
                kinds.add(finding, hit)


class Report(Struct):
    summaries: list[Summary]
    comparison: Comparison = field(default_factory=Comparison)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # the first few
    fault_count: int = 0

    @property
    def has_finding(self) -> bool:
        """A would-be stop; or, in a comparison, a difference."""
        return bool(self.comparison.changes if len(self.summaries) > 1 else self.summaries[0].stopped_runs)
