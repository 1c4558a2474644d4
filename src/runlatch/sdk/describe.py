"""Records and requests in words, as plain data that the commands and the web console both draw.

The text holds users' names and values as they are: whoever draws it escapes it.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from runlatch.core import records
from runlatch.core.provenance import Origin
from runlatch.core.records import Actor, Call, Judged, Link, Match
from runlatch.core.text import describe, describe_facts, timestamp
from runlatch.engine.pins import DEFINITION_STEP
from runlatch.engine.settlement import LOOK_UP

Tone = Literal["", "good", "note", "hold", "stop"]

# The word and the tone of each decision, status and answer.
VERBS = {"allow": "allowed", "warn": "warned", "require_approval": "held", "block": "blocked"}
_WOULD = {"warn": "warn", "require_approval": "hold", "block": "block"}
_TONES: dict[Tone, tuple[str, ...]] = {
    "good": ("allowed", "approved", "completed", "present", "resolved", "revived", "spent", "verified"),
    "note": ("warned", "acknowledged", "shadow"),
    "hold": ("held", "pending", "paused", "requested", "unknown", "partial", "withheld", "open", "in flight"),
    "stop": ("blocked", "rejected", "failed", "suspended", "triggered", "voided"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "==": "==", "!=": "!=", "===": "===", "!==": "!=="}
_NEGATED = {">": "<=", ">=": "<", "<": ">=", "<=": ">", "==": "!=", "!=": "==", "===": "!==", "!==": "==="}


class Line(NamedTuple):
    """A record for a person: what happened in a word, to what, and anything more to know."""

    verb: str
    text: str
    details: tuple[str, ...] = ()

    @property
    def tone(self) -> Tone:
        return tone_of(self.verb)


class Measure(NamedTuple):
    """A value that a rule read, and what the rule compares it with."""

    path: str  # as in `evaluated`
    name: str
    value: str
    threshold: str  # such as ">= 4,000"; empty where the rule compares it with no constant
    if_all_approved: str  # empty where no other open request would add to it


def tone_of(word: str) -> Tone:
    return _TONE_OF.get(word, "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(millis: int) -> str:
    """A length of time in its largest unit that gives at least two."""
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000)):
        if millis >= 2 * size:
            return f"{round(millis / size)}{unit}"
    return f"{round(max(millis, 0) / 1000)}s"


def who(actor: Actor) -> str:
    return actor.name if actor.authenticated else f"{actor.name} (unauthenticated)"


def scope_name(scope: str, target: str) -> str:
    return f"the {scope} {target}".strip()


def gate_subject(gate: str, tool: str | None, step: str | None) -> str:
    """What a gate judges, such as `the result of search`."""
    if gate == "tool_call":
        return tool or "a call"
    if gate == "tool_result":
        return f"the result of {tool or 'a call'}"
    if gate == "step_output" and step is not None and step.startswith(DEFINITION_STEP):
        return step
    name = {"input": "the prompt", "step_output": "the output", "policy_gate": "the checkpoint"}[gate]
    return f"{name} {step}" if step else name


def describe_origin(origin: Origin) -> str:
    """Why a target is in doubt, and the earlier record to look at."""
    source = (
        "" if origin.seq is None else f" (record {origin.seq}{f', {origin.tool}' if origin.tool else ''})"
    )
    return f"{origin.argument or 'the call'}: {origin.why.rstrip('.')}{source}"


def measures(
    match: Match,
    evaluated: Mapping[str, Any],
    conditions: Mapping[str, Any],
    if_all_approved: Mapping[str, Any] | None = None,
) -> list[Measure]:
    """One rule's numbers against their thresholds. The last three come from a `RequestRow`."""
    thresholds: dict[str, list[str]] = {}
    for path, relation, limit in comparisons(conditions.get(match.rule)):
        thresholds.setdefault(path, []).append(f"{relation} {describe(limit)}")
    totals = if_all_approved or {}
    return [
        Measure(
            path,
            path.removeprefix("context."),
            describe(evaluated.get(path)),
            ", ".join(dict.fromkeys(thresholds.get(path, ()))),
            describe(totals[path]) if path in totals else "",
        )
        for path in match.fields
    ]


def _path(node: Any) -> Any:
    path = node.get("var") if type(node) is dict else None
    return path[0] if isinstance(path, list | tuple) and path else path


def comparisons(node: Any, *, negated: bool = False) -> Iterator[tuple[str, str, Any]]:
    """Each path that a condition compares with a constant, with the relation and the constant."""
    if type(node) is not dict:
        return
    for operator, given in node.items():
        operands = given if isinstance(given, list | tuple) else [given]
        if operator in _MIRRORED:
            sign = _NEGATED[operator] if negated else operator
            for left, right in pairwise(operands):
                for subject, relation, limit in ((left, sign, right), (right, _MIRRORED[sign], left)):
                    if (path := _path(subject)) and type(limit) is not dict:
                        yield path, relation[:2], limit
        elif operator in ("and", "or", "!", "!!"):
            for operand in operands:
                yield from comparisons(operand, negated=negated != (operator == "!"))


def describe_links(links: Iterable[Link]) -> Iterator[tuple[Link, Line]]:
    """Each record in words. A result or an outcome is named after its call, where that is among the links."""
    tools: dict[int | None, str] = {}
    for link in links:
        record = link.record
        if isinstance(record, Judged) and record.call is not None and record.passed():
            tools[link.seq] = record.call.tool
        yield link, describe_link(link, tools.get(getattr(record, "ticket", None)))


def describe_link(link: Link, tool: str | None = None) -> Line:
    """One record in words. `tool` is that of the call which a result or an outcome belongs to."""
    record = link.record
    match record:
        case records.Started():
            owners = {"agent": record.agent, "for": record.principal, "workflow": record.workflow}
            text = ", ".join(f"{kind} {name}" for kind, name in owners.items() if name)
            return Line(
                "started", text, _given(record.identified_by and f"identified by {record.identified_by}")
            )
        case records.Judged():
            return _decision(record, tool)
        case records.Requested():
            groups = " and ".join(sorted({match.approvers or "a reviewer" for match in record.matches}))
            return Line(
                "requested", f"{record.request} of {groups}", (f"expires {timestamp(record.expires_at)}",)
            )
        case records.Answered():
            headroom = f"with headroom for {counted(record.more, 'more call')}" if record.more else None
            verb = "approved" if record.approved else "rejected"
            return Line(verb, f"{record.request} by {who(record.actor)}", _given(headroom, record.comment))
        case records.Lapsed():
            return Line(record.status, record.request)
        case records.Voided():
            return Line("voided", f"the headroom for {record.tool or 'every tool'}")
        case records.Outcome():
            return _outcome(record, tool)
        case records.Observed():
            return Line("observed", f"untrusted text{f' from {record.source}' if record.source else ''}")
        case records.Ended():
            return Line(record.status, "the run")
        case records.Suspended():
            verb = "revived" if isinstance(record, records.Revived) else "suspended"
            text = f"{scope_name(record.scope, record.target)}, by {who(record.actor)}"
            return Line(verb, text, _given(record.reason))
        case records.Triggered():
            text = f"{record.trigger} for {scope_name(record.scope, record.target)}"
            return Line("triggered", text, (f"after {counted(record.count, 'decision')}: {record.incident}",))
        case records.Handled():
            return Line(record.status, f"{record.incident} by {who(record.actor)}", _given(record.comment))


def _given(*texts: str | None) -> tuple[str, ...]:
    return tuple(text for text in texts if text)


def describe_call(call: Call) -> str:
    """The tool, with the values that it declares as facts."""
    values = {name: found[0] if len(found) == 1 else list(found) for name, found in call.values.items()}
    facts = " ".join(f"{name}={describe(value)}" for name, value in (values | call.numbers).items())
    return f"{call.tool} {facts}".rstrip()


def _decision(record: Judged, tool: str | None) -> Line:
    call = record.call
    text = describe_call(call) if call else gate_subject(record.gate, tool, record.step)
    details = []
    for match in record.matches:
        if match.covered:
            cover = "an earlier review" if match.covered == "reviewed" else f"the {match.covered}"
            details.append(f"rule {match.rule}: covered by {cover}")
        else:
            shadow = f" (shadow: would {_WOULD.get(match.decision, 'allow')})" if match.shadow else ""
            details.append(f"rule {match.rule}{shadow}: {match.reason}")
        details += [describe_facts({path: record.evaluated.get(path)}) for path in match.fields]
        if match.unsure:
            details.append("It matches for some outcomes of the unconfirmed calls.")
    if call and call.trace:
        details += map(describe_origin, call.trace.origins)
    details += _given(
        record.spent and f"spends {record.spent}", "This ends the run." if record.ends else None
    )
    return Line(VERBS[record.decision], text, tuple(details))


def _outcome(record: records.Outcome, tool: str | None) -> Line:
    name = record.call.tool if record.call else tool
    text = name if name and record.status == "completed" else f"{name or 'operation'} {record.operation}"
    finder = who(record.actor) if record.actor and record.actor != LOOK_UP else "a look-up"
    details = _given(
        f"{record.event.replace('_', ' ')} by {finder}" if record.event.startswith("found_") else None,
        "The read-back confirms it." if record.event == "confirmed" else None,
        "Its read-back is overdue." if record.event == "overdue" else None,
        "Its output waits for a reviewer." if record.held else None,
        f"receipt: {describe_facts(record.receipt)}" if record.receipt else None,
        record.incident and f"incident: {record.incident.replace('_', ' ')}",
    )
    return Line(record.status.replace("_", " "), text, details)
