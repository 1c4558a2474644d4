"""What a verified bundle shows, gathered in bounded memory as its records pass."""

from collections import Counter
from typing import Generic, NamedTuple, TypeVar

from runlatch.core.observe import HIDDEN
from runlatch.core.program import Program
from runlatch.core.records import Answered, Judged, Link, Outcome, Requested, Suspended, Triggered
from runlatch.core.rulebook import Rule
from runlatch.core.state import RunState, call_of
from runlatch.core.values import content_hash
from runlatch.evidence.bundle import Manifest, Summary
from runlatch.evidence.notes import Checkpoint, PublicKey
from runlatch.evidence.rulebooks import Rulebooks

T = TypeVar("T")

LISTED = 200

# What the records state and cannot prove.
ATTESTED = {
    "calls": "the declared values of calls, and how each call ended",
    "provenance": "where the targets of a call came from",
    "windows": "windows and sequences that span runs",
    "content": "raw content that a rule read, of which the record has a digest",
    "suspensions": "the kill switch and triggers",
    "operations": "earlier tries of the same operation",
    "credentials": "the facts of a credential, and the impact of a call",
    "reviewers": "who a reviewer was, and the groups of their login",
}


class Sample(Generic[T]):
    """The first few of something, and how many there were."""

    def __init__(self) -> None:
        self.first: list[T] = []
        self.count = 0

    def add(self, item: T) -> None:
        self.count += 1
        if self.count <= LISTED:
            self.first.append(item)


class Review(NamedTuple):
    answer: Link
    asked: Requested


class Stop(NamedTuple):
    """A decision that was, or in shadow mode would have been, more than an allow."""

    link: Link
    tool: str | None


class Enforced(NamedTuple):
    rule: Rule
    policy: str
    shadow: bool


class Findings:
    def __init__(self, manifest: Manifest, key: PublicKey, checkpoint: Checkpoint) -> None:
        self.manifest, self.key, self.checkpoint = manifest, key, checkpoint
        self.consistent_with: list[Checkpoint] = []
        self.records = 0
        self.runs: Sample[Summary] = Sample()
        self.pruned: Sample[str] = Sample()
        self.stops: Sample[Stop] = Sample()
        self.reviews: Sample[Review] = Sample()
        self.suspensions: Sample[Link] = Sample()
        self.decisions: Counter[str] = Counter()
        self.dispositions: Counter[str] = Counter()
        self.attested: Counter[str] = Counter()  # the records that rest on each of ATTESTED
        self.rulebooks: set[str] = set()
        self.rules: dict[str, Enforced] = {}  # by the hash of the rule's content
        self.matched: Counter[str] = Counter()  # by that hash, or the name of a built-in rule

    def see(self, link: Link, state: RunState, rulebooks: Rulebooks) -> None:
        """`state` is the run's before the record."""
        record = link.record
        self.records += 1
        if type(record) is Judged:
            call, program = call_of(state, record), rulebooks.program(record.config)
            self.decisions[record.decision] += 1
            if record.config not in self.rulebooks:
                self._see_rules(program)
            if record.matches:
                self.matched.update(match.hash for match in record.matches)
                if record.decision != "allow" or record.shadow:
                    self.stops.add(Stop(link, call.tool if call else None))
            for kind in _attested_in(record, program, call.tool if call else None):
                self.attested[kind] += 1
        elif type(record) is Outcome:
            self.attested["calls"] += 1
        elif type(record) is Answered and (request := state.request(record.request)):
            self.reviews.add(Review(link, request.asked))
            self.attested["reviewers"] += 1
        elif isinstance(record, (Suspended, Triggered)):
            self.attested["suspensions"] += 1
            if isinstance(record, Suspended):
                self.suspensions.add(link)

    def _see_rules(self, program: Program) -> None:
        self.rulebooks.add(program.hash)
        for policy in program.rulebook.policies:
            for rule in policy.rules:
                shadow = rule.shadow or policy.shadow or program.rulebook.shadow
                enforced = Enforced(rule, f"{policy.id} {policy.version}", shadow)
                self.rules[content_hash(rule)[:32]] = enforced


def _attested_in(record: Judged, program: Program, tool: str | None) -> set[str]:
    kinds, plan = set(), program.plan(record.gate, tool)
    if (call := record.call) is not None:
        kinds.add("calls")
        if call.effect == "write" or call.trace is not None:
            kinds.add("provenance")
        if call.previous is not None:
            kinds.add("operations")
        if call.claims is not None:
            kinds.add("credentials")
    if plan.shared:
        kinds.add("windows")
    if plan.content and any(str(record.evaluated.get(path)).startswith(HIDDEN) for path in plan.content):
        kinds.add("content")
    for match in record.matches:
        if match.attested:
            kinds.add("suspensions" if match.rule == "suspended" else "content")
    return kinds
