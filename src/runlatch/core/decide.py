"""`decide`: turns a program, a run's state, an observation and the time into records."""

from collections.abc import Iterable, Iterator
from decimal import DecimalException
from typing import Any

from msgspec.structs import replace

from runlatch.core.bounds import MAYBE, RuleError, recalled, shown, truth
from runlatch.core.builtins import built_in
from runlatch.core.live_ledger import ledger_matches
from runlatch.core.logic import Node
from runlatch.core.observe import HIDDEN, Observation
from runlatch.core.paths import Path
from runlatch.core.program import Plan, Program
from runlatch.core.records import Call, Judged, Match, Record
from runlatch.core.reviews import consult, subject_of
from runlatch.core.rulebook import STRENGTH, Decision, Policy
from runlatch.core.state import FINAL, PAUSING, RunState
from runlatch.core.values import NUMBER_TYPES

MAX_CALLS = 250_000
MAX_UNSETTLED = 10_000

# These stop one step without judging it, so they do not end a run at its input or a checkpoint.
_PASSING_STOPS = ("suspended", "run-paused", "run-ended", "run-limit")
# No policy is asked beside these: the payload cannot be read, or is a tool's definition.
_NO_POLICY = ("invalid-argument", "invalid-content", "definition-changed")


def decide(program: Program, state: RunState, seen: Observation, now: int) -> list[Record]:
    """The gate's decision record, followed by any request that it opens or replaces."""
    call = seen.call
    plan = program.plan(seen.gate, call.tool if call else None)
    record = Judged(
        gate=seen.gate,
        actor=state.agent,
        config=program.hash,
        mode="deterministic",
        decision="allow",
        step=seen.step,
        call=call if seen.gate == "tool_call" else None,
        ticket=seen.ticket,
        content=seen.content,
        error=seen.error,
    )
    matches = list(seen.faults)
    if state.pause or state.rejected or state.status in FINAL:
        matches += _run_matches(state, seen)
    if not (matches and any(match.rule in _NO_POLICY for match in seen.faults)):
        if record.call is not None:
            matches += _call_matches(program, state, record.call, now)
        if plan.sections:
            matches += _policy_matches(program, plan, state, seen, record, now)
    if not matches and not state.requests:
        return [record]
    if program.rulebook.shadow:
        matches = [each if each.rule == "suspended" else replace(each, shadow=True) for each in matches]
    record.matches = tuple(matches)
    follow_ups = consult(program, state, seen, record, now)
    record.decision = strongest(each for each in record.matches if not each.shadow)
    if (unenforced := strongest(record.matches)) != record.decision:
        record.shadow = unenforced
    record.ends = seen.gate in PAUSING and any(
        each.decision == "block" and not each.shadow and each.rule not in _PASSING_STOPS
        for each in record.matches
    )
    return [record, *follow_ups]


def strongest(matches: Iterable[Match]) -> Decision:
    decisions = [match.decision for match in matches if not match.covered]
    return max(decisions, key=STRENGTH.__getitem__) if decisions else "allow"


def _run_matches(state: RunState, seen: Observation) -> Iterator[Match]:
    subject = subject_of(seen)
    if subject in state.rejected and state.status not in FINAL:
        yield built_in("rejected", "A reviewer rejected this in this run.")
    if seen.gate == "tool_result":  # the call has run, and only its own gate judges its result
        return
    if state.status in FINAL:
        yield built_in("run-ended", f"This run has ended: it was {state.status}.")
    elif state.pause is not None and state.pause[1] != subject:
        gate, held = state.pause
        if held in state.requests:
            yield built_in("run-paused", "This run is paused until a reviewer answers.", "require_approval")
        elif gate != seen.gate:
            again = "checkpoint" if gate == "policy_gate" else "prompt"
            yield built_in("run-paused", f"This run is paused, and its request lapsed. Repeat the {again}.")


def _call_matches(program: Program, state: RunState, call: Call, now: int) -> list[Match]:
    matches = []
    if state.calls >= MAX_CALLS:
        matches.append(built_in("run-limit", f"This run has made {MAX_CALLS:,} calls. Start another."))
    if len(state.flights) >= MAX_UNSETTLED or len(state.book.open) >= MAX_UNSETTLED:
        matches.append(built_in("run-limit", f"This run has {MAX_UNSETTLED:,} unconfirmed calls."))
    if call.previous is not None and call.previous.conflict:
        reason = f"The operation {call.previous.operation} has this identity, with other arguments."
        matches.append(built_in("identity-conflict", reason))
    if call.claims or call.previous or (call.trace and call.trace.provenance != "trusted"):
        matches += ledger_matches(program.rulebook, state.agent, call, now)
    return matches


def _own_value(program: Program, state: RunState, seen: Observation, path: Path, now: int) -> Any:
    call = seen.call
    if path.source == "sequence":
        series, progress = next(each for each in state.sequences.values() if each[0] == path.series)
        return progress.matched(series, call, now)
    if path.name == "environment":
        return program.rulebook.environment
    if path.source == "who":
        return seen.step if path.name == "step" else getattr(state, path.name)
    assert call is not None  # an action path exists only at the gates of a call
    if path.name == "provenance":
        return call.trace.provenance if call.trace else "trusted"
    if path.name == "flows":
        return list(call.trace.flows) if call.trace else []
    return list(call.labels) if path.name == "labels" else getattr(call, path.name)


def _policy_matches(
    program: Program, plan: Plan, state: RunState, seen: Observation, record: Judged, now: int
) -> list[Match]:
    values, evaluated, call = dict(seen.values), dict(seen.shown), seen.call
    operation, entry = (call.operation, call.entry()) if call else ("", None)
    for name, path in plan.own.items():
        if path.source == "tally":
            value = state.book.read(path.subject, path.measure, path.name, operation, entry)
        else:
            value = _own_value(program, state, seen, path, now)
        values[name], evaluated[name] = value, value if type(value) in NUMBER_TYPES else shown(value)
    record.evaluated = evaluated
    matches = []
    for policy, reference, rules, scoped in plan.sections:
        if scoped and not _in_scope(policy, state, seen.step):
            continue
        record.policies += (reference,)
        found = []
        for test, rule in rules:
            if (match := _evaluate(test, rule, values, seen)) is not None:
                found.append(match)
        matches += found
        if policy.default_decision != "allow" and not any(
            not match.unsure and match.shadow == policy.shadow for match in found
        ):
            reason = f"No rule of the policy {policy.id} matched, so its default applies."
            default = built_in("default-decision", reason, policy.default_decision)
            matches.append(replace(default, policy=policy.id, hash=reference.hash[:32], shadow=policy.shadow))
    return matches


def _in_scope(policy: Policy, state: RunState, step: str | None) -> bool:
    scopes = ((policy.agents, state.agent), (policy.workflows, state.workflow), (policy.steps, step))
    return all(not names or name in names for names, name in scopes)


def _rests_on_digest(rule: Match, evaluated: dict[str, Any]) -> bool:
    return any(type(value := evaluated.get(path)) is str and value.startswith(HIDDEN) for path in rule.fields)


def _evaluate(test: Node, rule: Match, values: dict[str, Any], seen: Observation) -> Match | None:
    if seen.recorded is not None and _rests_on_digest(rule, seen.shown):
        return seen.recorded.get(rule.rule)
    try:
        if (result := test(values, None)) is False or (result := truth(result)) is False:
            return None
        match = replace(rule, unsure=result is MAYBE)
    except (RuleError, DecimalException, RecursionError, TypeError, ValueError) as error:
        cause = error if isinstance(error, RuleError) else f"its values do not fit ({type(error).__name__})"
        reason = f"The rule {rule.rule} failed, and so it blocks: {cause}. It reads {', '.join(rule.fields)}."
        match = replace(rule, decision="block", reason=reason, reason_codes=("rule_error",))
    match.attested = _rests_on_digest(rule, seen.shown)
    return match


def recall(program: Program, state: RunState, record: Judged) -> Observation:
    """The observation behind a record, as far as the record holds it, so that `decide` can run again.

    Windows, raw content, suspensions, provenance and earlier operations come from the record as attested.
    """
    flight = state.flights.get(record.ticket or 0)
    call = flight.call if flight else record.call
    plan = program.plan(record.gate, call.tool if call else None)
    evaluated = {path: record.evaluated.get(path) for path in (*plan.content, *plan.shared)}
    faults = [m for m in record.matches if m.rule in ("suspended", "undeclared-tool", *_NO_POLICY)]
    if (
        record.call
        and record.call.tool not in program.tools
        and "undeclared-tool" not in [m.rule for m in faults]
    ):
        faults.append(built_in("undeclared-tool", "The tool is not declared."))
    return Observation(
        record.gate,
        record.step,
        call,
        record.ticket,
        record.content,
        record.error,
        faults=tuple(faults),
        values={path: recalled(value) for path, value in evaluated.items()},
        shown=evaluated,
        recorded={match.rule: replace(match, covered=None) for match in record.matches},
    )
