"""A rulebook, checked and compiled into one plan for each gate and tool."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from runlatch.core.bounds import RuleError
from runlatch.core.builtins import BUILT_IN
from runlatch.core.errors import suggestion
from runlatch.core.logic import Node
from runlatch.core.paths import CALL_GATES, GATES, Path, Paths
from runlatch.core.placement import Placed
from runlatch.core.records import Match, PolicyRef
from runlatch.core.registry import Declared, Fault, Place
from runlatch.core.rulebook import Gate, Policy, Rule, Rulebook, Tool, millis
from runlatch.core.series import Series
from runlatch.core.values import content_hash


class Faults(Exception):
    """Everything that is wrong with a rulebook, each with its place."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__("\n".join(f"{'.'.join(map(str, place))}: {text}" for place, text in faults))
        self.faults = faults


class Section(NamedTuple):
    """One policy's part in a plan."""

    policy: Policy
    reference: PolicyRef
    rules: list[tuple[Node, Match]]
    scoped: bool


class Plan:
    """The rules of one gate and tool, and the paths that they read, by where each value comes from."""

    def __init__(self, sections: list[Section], paths: dict[str, Path]) -> None:
        self.sections = sections
        self.content: dict[str, Path] = {}  # from the payload
        self.shared: dict[str, Path] = {}  # from series that span runs
        self.own: dict[str, Path] = {}  # from the run's records
        for name, path in paths.items():
            if path.source in ("argument", "destination", "content"):
                self.content[name] = path
            elif path.series is not None and path.series.per != "run":
                self.shared[name] = path
            else:
                self.own[name] = path
        self.series = list({path.series: None for path in self.shared.values() if path.series is not None})
        self.reads_arguments = any(path.source != "content" for path in self.content.values())
        # A shadow rule may not cause a refusal, not even of a payload that it cannot read.
        self.enforced = any(
            not section.policy.shadow and section.policy.default_decision != "allow" for section in sections
        ) or any(not match.shadow for section in sections for _, match in section.rules)
        self.needs_arguments = any(
            paths[name].source in ("argument", "destination")
            for section in sections
            for _, match in section.rules
            if not match.shadow
            for name in match.fields
        )
        self.reads_flows = "context.action.flows" in paths


class Program:
    """Raises `Faults` unless every rule can do its work."""

    def __init__(self, rulebook: Rulebook) -> None:
        self.rulebook = rulebook
        self.hash = content_hash(rulebook)
        self.approval_ttl = millis(rulebook.approval_ttl)
        self.tools = {name: Declared(name, spec) for name, spec in rulebook.tools.items()}
        self.undeclared = Declared("", Tool(retry="safe"))
        self._paths = Paths(rulebook, self.tools)
        self._placed: list[list[Placed]] = []
        self._plans: dict[tuple[Gate, str | None], Plan] = {}
        faults = [fault for tool in self.tools.values() for fault in tool.faults(rulebook)]
        faults += [*self._declaration_faults(), *self._place_rules(), *self._trigger_faults()]
        faults += self._per_faults()
        if faults:
            raise Faults(faults)
        paths = [path for rules in self._placed for placed in rules for path in placed.fields.values()]
        series = {path.series for path in paths if path.series is not None}
        self.run_sequences = [each for each in series if each.per == "run"]
        self.shared_series: list[Series] = [each for each in series if each.per != "run"]
        # What enforced rules read. A call that they cannot count is refused.
        read = [p for rules in self._placed for r in rules if not r.match.shadow for p in r.fields.values()]
        self.read_lists = {(p.subject.partition(".")[2], p.name) for p in read if p.measure == "argValues"}
        self.read_pers = {path.series.per for path in read if path.series is not None}

    def plan(self, gate: Gate, tool: str | None = None) -> Plan:
        if (plan := self._plans.get((gate, tool))) is not None:
            return plan
        key = (gate, tool if tool is None or tool in self.tools else "")
        if (plan := self._plans.get(key)) is None:
            declared = None if tool is None else self.tools.get(tool, self.undeclared)
            plan = self._plans[key] = self._build(gate, declared)
        return plan

    def _build(self, gate: Gate, tool: Declared | None) -> Plan:
        sections = []
        paths: dict[str, Path] = {}
        for policy, placed in zip(self.rulebook.policies, self._placed, strict=True):
            rules = []
            for each in placed:
                if (found := each.at(gate, tool)) is not None:
                    rules.append(found)
                    paths |= {name: each.fields[name] for name in found[1].fields}
            if not any(gate in each.gates and each.match.shadow == policy.shadow for each in placed):
                policy = replace(policy, default_decision="allow")  # a shadow rule brings it to no gate
            if rules or policy.default_decision != "allow":
                reference = PolicyRef(id=policy.id, version=policy.version, hash=policy.hash)
                scoped = bool(policy.agents or policy.workflows or policy.steps)
                sections.append(Section(policy, reference, rules, scoped))
        return Plan(sections, paths)

    def firing(self) -> list[tuple[Rule, dict[Gate, list[str]]]]:
        """Each rule, with the gates at which it fires and, where a gate has calls, their tools."""
        return [(each.rule, dict(self._firing(each))) for placed in self._placed for each in placed]

    def _firing(self, placed: Placed) -> Iterator[tuple[Gate, list[str]]]:
        for gate in sorted(GATES & placed.gates, key=lambda gate: (gate not in CALL_GATES, gate)):
            if gate not in CALL_GATES:
                yield gate, []
            elif tools := [name for name, tool in self.tools.items() if placed.at(gate, tool)]:
                yield gate, tools

    def _place_rules(self) -> Iterator[Fault]:
        taken = set(BUILT_IN)
        for number, policy in enumerate(self.rulebook.policies):
            self._placed.append([])
            for index, rule in enumerate(policy.rules):
                place: Place = ("policies", number, "rules", index)
                if rule.id in taken:
                    yield (*place, "id"), f"another rule has the id '{rule.id}'."
                taken.add(rule.id)
                yield from self._group_faults((*place, "approvers"), rule.approvers)
                try:
                    placed = Placed(rule, policy, self._paths)
                    self._check_reach(placed)
                    self._placed[-1].append(placed)
                except RuleError as error:
                    yield (*place, "when"), f"rule {rule.id}: {error}"

    def _check_reach(self, placed: Placed) -> None:
        if not placed.gates <= CALL_GATES:
            return
        tools = (tool for tool in self.tools.values() if any(placed.at(gate, tool) for gate in placed.gates))
        if (first := next(tools, None)) is None:
            raise RuleError("it fits no declared tool, so it would never fire.")
        if "context.action.destination" in placed.reads and not any(t.spec.targets for t in (first, *tools)):
            raise RuleError("it reads action.destination, and no tool that it fits declares `targets`.")

    def _group_faults(self, place: Place, group: str | None) -> Iterator[Fault]:
        if group is not None and group not in self.rulebook.approvers:
            yield place, f"`approvers` has no group '{group}'.{suggestion(group, self.rulebook.approvers)}"

    def _declaration_faults(self) -> Iterator[Fault]:
        rulebook, steps = self.rulebook, self.tools.keys() | self._paths.labels
        yield from self._group_faults(("default_approvers",), rulebook.default_approvers)
        for name, sequence in rulebook.sequences.items():
            for step in sorted(set(sequence.steps) - steps):
                yield ("sequences", name, "steps"), f"'{step}' is no tool or label.{suggestion(step, steps)}"

    def _per_faults(self) -> Iterator[Fault]:
        """A call that lacks the argument would be counted apart from the calls that it belongs with."""
        read = [item for rules in self._placed for placed in rules for item in placed.fields.items()]
        for name, window in self.rulebook.windows.items():
            subjects = {path.subject for text, path in read if text.startswith(f"context.windows.{name}.")}
            feeders = [tool for tool in self.tools.values() if tool.subjects & subjects]
            yield from self._feeder_faults(("windows", name, "per"), window.per, feeders)
        for name, sequence in self.rulebook.sequences.items():
            feeders = [
                tool for tool in self.tools.values() if {tool.name, *tool.labels} & set(sequence.steps)
            ]
            yield from self._feeder_faults(("sequences", name, "per"), sequence.per or "", feeders)

    def _feeder_faults(self, place: Place, per: str, feeders: list[Declared]) -> Iterator[Fault]:
        kind, _, argument = per.partition(".")
        if kind != "argument":
            return
        if argument not in self._paths.arguments:
            yield (
                place,
                f"no tool declares the argument '{argument}'.{suggestion(argument, self._paths.arguments)}",
            )
        elif lacking := ", ".join(tool.name for tool in feeders if argument not in tool.arguments):
            yield (
                place,
                f"each tool that feeds it must have '{argument}' under `arguments`, unlike {lacking}.",
            )

    def _trigger_faults(self) -> Iterator[Fault]:
        rules = BUILT_IN | {
            rule.id: rule.reason_codes or (rule.id.replace("-", "_"),)
            for policy in self.rulebook.policies
            for rule in policy.rules
        }
        codes = {"rule_error", *(code for codes in rules.values() for code in codes)}
        taken = set()
        for index, trigger in enumerate(self.rulebook.triggers):
            place: Place = ("triggers", index)
            if trigger.id in taken:
                yield (*place, "id"), f"another trigger has the id '{trigger.id}'."
            taken.add(trigger.id)
            if (trigger.rule is None) == (trigger.reason_code is None):
                yield place, "a trigger names either a `rule` or a `reason_code`."
            for key, name, known in (
                ("rule", trigger.rule, rules),
                ("reason_code", trigger.reason_code, codes),
            ):
                if name is not None and name not in known:
                    yield (
                        (*place, key),
                        f"there is no {key.replace('_', ' ')} '{name}'.{suggestion(name, known)}",
                    )
