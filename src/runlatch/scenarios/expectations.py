"""Compares what a step came to with what its scenario expects. Decisions are read from the records."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from runlatch.core.errors import suggestion
from runlatch.core.program import Program
from runlatch.core.records import Judged, Match
from runlatch.core.rulebook import STRENGTH, Decision, Gate
from runlatch.core.text import describe, describe_facts
from runlatch.core.values import plain
from runlatch.scenarios.doors import Told
from runlatch.scenarios.steps import Expect


class Mismatch(Exception):
    def __init__(self, expected: str, actual: str, *details: str) -> None:
        super().__init__(expected, actual)
        self.expected, self.actual, self.details = expected, actual, details


class _Ruling(NamedTuple):
    decision: Decision
    shadow: Decision | None = None
    gate: Gate | None = None
    matches: Sequence[Match] | None = ()  # None where neither a record nor the door says
    evaluated: Mapping[str, Any] = {}


def _ruling(decisions: Sequence[Judged], told: Told) -> _Ruling:
    """The strongest of each gate's last decision: a call is judged again after a look-up."""
    last = {record.gate: record for record in decisions}.values()
    if last:
        record = max(last, key=lambda each: (STRENGTH[each.decision], STRENGTH[each.shadow or "allow"]))
        matches = [match for each in last for match in each.matches if not match.covered]
        evaluated = {path: value for each in last for path, value in each.evaluated.items()}
        return _Ruling(record.decision, record.shadow, record.gate, matches, evaluated)
    if (verdict := told.verdict) is not None:
        return _Ruling(verdict.decision, verdict.shadow, None, verdict.matches, verdict.evaluated)
    if told.refused:
        return _Ruling("require_approval" if "req_" in told.text else "block", matches=None)
    return _Ruling("allow")


def _words(text: str) -> str:
    """Text apart from the quoting and spacing that a door may add."""
    return re.sub(r"\\n|\W", "", text)


def _ran(times: int) -> str:
    return {0: "the tool does not run", 1: "the tool runs"}.get(times, f"the tool runs {times} times")


def check_step(expect: Expect, decisions: Sequence[Judged], told: Told, runs: int) -> None:
    ruling = _ruling(decisions, told)
    matches = ruling.matches or ()
    details = []
    for match in matches:
        details.append(f"rule {match.rule}{' (shadow)' if match.shadow else ''}: {match.reason}")
        details += [f"  {describe_facts({path: ruling.evaluated.get(path)})}" for path in match.fields]

    def require(holds: bool, expected: str, actual: str) -> None:
        if not holds:
            raise Mismatch(expected, actual, *details)

    shadow = f" (in shadow: {ruling.shadow})" if ruling.shadow else ""
    require(ruling.decision == expect.decision, expect.decision, f"{ruling.decision}{shadow}")
    if expect.shadow is not None:
        unenforced = ruling.shadow or ruling.decision
        require(unenforced == expect.shadow, f"{expect.shadow} in shadow", unenforced)
    require(expect.gate in (None, ruling.gate), f"the gate {expect.gate}", ruling.gate or "no gate")
    if ruling.matches is not None:
        deciding = [m for m in matches if m.decision == (ruling.shadow if m.shadow else ruling.decision)]
        rules, codes = [m.rule for m in deciding], [code for m in deciding for code in m.reason_codes]
        for noun, wanted, found in (
            ("rule", expect.rules, rules),
            ("reason code", expect.reason_codes, codes),
        ):
            for name in wanted:
                require(name in found, f"the {noun} {name}", ", ".join(found) or "none")
    if expect.ran is not None:
        require(runs == expect.ran, _ran(expect.ran), _ran(runs))
    if expect.told is not None:
        is_told = expect.told in told.text or (_words(expect.told) or expect.told) in _words(told.text)
        require(is_told, f"the agent is told: {expect.told}", told.text)

    # Whatever the scenario says, the door must do as the records say.
    admitted = any(record.gate == "tool_call" and record.passed() for record in decisions)
    require(runs == admitted, _ran(admitted), _ran(runs))
    stopped = STRENGTH[ruling.decision] > STRENGTH["warn"]
    require(told.refused == stopped, f"the agent gets {'a' if stopped else 'no'} refusal", told.text)
    for match in matches:
        if stopped and match.decision == ruling.decision and not match.shadow and match.reason.isascii():
            require(
                _words(match.reason) in _words(told.text), f"the agent is told: {match.reason}", told.text
            )


def _flat(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _before_any_call(program: Program) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for tool in program.tools.values():
        facts |= {f"labels.{label}.calls": 0 for label in tool.labels}
        for tally in (f"tools.{tool.key}", f"unreviewed.{tool.key}") if tool.key else ():
            facts[f"{tally}.calls"] = 0
            facts |= {f"{tally}.argValues.{name}": [] for name in tool.lists}
            for measure in ("numericSums", "numericMaximums"):
                facts |= {f"{tally}.{measure}.{name}": 0 for name in tool.numbers}
    return facts


def check_facts(expected: Mapping[str, Any], facts: Mapping[str, Any], program: Program) -> None:
    known = _before_any_call(program) | dict(_flat(facts))
    for given, value in _flat(plain(dict(expected))):
        path = given.removeprefix("context.").removeprefix("run.")
        wanted = f"{path} = {describe(value)}"
        if path not in known:
            raise Mismatch(wanted, f"No tool declares this fact.{suggestion(path, known)}")
        if known[path] != (sorted(map(str, value)) if isinstance(value, list) else value):
            raise Mismatch(wanted, describe(known[path]))
