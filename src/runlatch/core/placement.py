"""Checks one rule, and works out at which gates and for which tools it fires."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from runlatch.core.bounds import RuleError
from runlatch.core.logic import Compiler, Node, flat, split
from runlatch.core.paths import GATES, Path, Paths
from runlatch.core.records import Match
from runlatch.core.registry import Declared
from runlatch.core.rulebook import Gate, Policy, Rule
from runlatch.core.values import content_hash

Narrow = Callable[[Declared], Any]  # the part of an expression that concerns a tool, or None

_FIXED = {"context.action.tool", "context.action.effect"}


class Placed:
    """A checked rule."""

    def __init__(self, rule: Rule, policy: Policy, paths: Paths) -> None:
        self.rule = rule
        compiler = Compiler(flat)
        self.test = compiler.compile(rule.when)
        self.reads = {path: paths.find(path) for path in compiler.paths}
        paths.check_words(rule.when)
        self.fields = self.reads | {path: paths.find(path) for path in rule.evaluated_fields}
        possible = GATES.intersection(*(path.gates for path in self.reads.values()))
        if rule.gate is not None and rule.gate not in possible:
            raise RuleError(f"what it reads does not exist at {rule.gate}.")
        if not possible:
            raise RuleError("what it reads never exists at one gate.")
        # A rule over facts alone fires at checkpoints, and before each call that feeds those facts.
        about_content = any(path.source not in ("who", "tally", "sequence") for path in self.reads.values())
        self._by_feeding = rule.gate is None and not about_content
        if rule.gate is not None:
            self.gates = frozenset((rule.gate,))
        elif self._by_feeding:
            self.gates = possible & {"policy_gate", "tool_call"}
        else:
            self.gates = frozenset(("tool_call",)) if "tool_call" in possible else possible
        self._narrow = _narrower(rule.when, paths)
        self.match = Match(
            rule=rule.id,
            decision=rule.decision,
            reason=rule.reason or f"The rule {rule.id} matched.",
            reason_codes=rule.reason_codes or (rule.id.replace("-", "_"),),
            policy=policy.id,
            hash=content_hash(rule)[:32],
            approvers=rule.approvers,
            shadow=rule.shadow or policy.shadow,
        )

    def at(self, gate: Gate, tool: Declared | None) -> tuple[Node, Match] | None:
        """The rule as it applies at a gate, to a tool if the gate has one."""
        if gate not in self.gates:
            return None
        test = self.test
        if tool is not None:
            if self._by_feeding and not any(_feeds(tool, path) for path in self.reads.values()):
                return None
            if (expression := self._narrow(tool)) is None:
                return None
            if expression is not self.rule.when:
                test = Compiler(flat).compile(expression)
        fields = tuple(name for name, path in self.fields.items() if gate in path.gates)
        return test, replace(self.match, fields=fields)


def _feeds(tool: Declared, path: Path) -> bool:
    if path.series is not None and path.source == "sequence":
        return tool.name in path.series.steps or not tool.labels.isdisjoint(path.series.steps)
    return path.subject in tool.subjects


def _narrower(expression: Any, paths: Paths) -> Narrow:
    """Drops the tests that cannot concern a tool, so that a call pays only for its own rules."""
    name, operands = split(expression)
    if name in ("and", "or"):
        parts = [_narrower(operand, paths) for operand in operands]

        def connective(tool: Declared) -> Any:
            kept = []
            for part in parts:
                if (narrowed := part(tool)) is not None:
                    kept.append(narrowed)
                elif name == "and":
                    return None
            return (expression if kept == operands else {name: kept}) if kept else None

        return connective
    if name == "in" and type(operands[0]) is str and split(operands[1]) == ("var", ["context.action.labels"]):
        return lambda tool: expression if operands[0] in tool.labels else None
    compiler = Compiler(flat)
    test = compiler.compile(expression)
    if compiler.paths and compiler.paths.keys() <= _FIXED:
        return lambda tool: (
            expression
            if test({"context.action.tool": tool.name, "context.action.effect": tool.spec.effect}, None)
            else None
        )
    arguments = {path.name for path in map(paths.find, compiler.paths) if path.source == "argument"} - {""}
    return lambda tool: None if arguments and arguments.isdisjoint(tool.arguments) else expression
