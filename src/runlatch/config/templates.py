"""The six templates. Each is an entry of `chains`, and expands to one ordinary rule."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from runlatch.config.expressions import checked_condition
from runlatch.config.policies import Evidence, Mode, Name, PolicyRule, Then, When
from runlatch.config.subjects import Logic, Registry, SubjectError
from runlatch.core.errors import ConfigError
from runlatch.core.rulebook import Decision, Gate, Spec

Subject = Name | Annotated[tuple[Name, ...], Meta(min_length=1)]  # tools or labels
Amount = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=0)]


def _joined(operator: str, parts: list[Logic]) -> Logic:
    return parts[0] if len(parts) == 1 else {operator: parts}


def _total(tallies: list[str], fact: str) -> Logic:
    return _joined("+", [{"var": f"{tally}.{fact}"} for tally in tallies])


def _ran(registry: Registry, subject: Subject) -> Logic:
    return _joined("or", [{">": [{"var": path}, 0]} for path in registry.counters(subject)])


def _paths(logic: Any) -> list[str]:
    if isinstance(logic, dict):
        return [logic["var"]] if "var" in logic else _paths([*logic.values()])
    return [path for item in logic for path in _paths(item)] if isinstance(logic, list) else []


def _words(subject: Subject, joiner: str = " or ") -> str:
    return subject if isinstance(subject, str) else joiner.join(subject)


class Template(Spec, frozen=True, kw_only=True, tag_field="template"):
    """What every template takes."""

    ID: ClassVar[str]
    OWASP: ClassVar[tuple[str, ...]]
    TITLE: ClassVar[str]

    id: Name | None = None
    decision: Decision = "require_approval"
    approvers: str | None = None
    reason: str = ""
    reason_codes: tuple[str, ...] = ()
    gate: Gate | None = None
    mode: Mode = "enforce"

    def condition(self, registry: Registry) -> Logic:
        raise NotImplementedError

    def explanation(self) -> str:
        raise NotImplementedError

    def expand(self, registry: Registry) -> PolicyRule:
        condition = checked_condition(self.condition(registry))
        return PolicyRule(
            rule_id=self.id or f"run-tool-chain-{self.ID}",
            name=self.TITLE,
            description=" ".join((self.__doc__ or "").split()),
            interception_point=self.gate,
            when=When(expression=condition),
            then=Then(
                decision=self.decision,
                reason=self.reason or self.explanation(),
                reason_codes=self.reason_codes or (f"run_chain_{self.__struct_config__.tag}",),
                approver_group=self.approvers,
            ),
            evidence=Evidence(evaluated_fields=tuple(dict.fromkeys(_paths(condition)))),
            mode=self.mode,
            owasp=self.OWASP,
        )


class SecretThenExternal(Template, frozen=True, kw_only=True, tag="secret_then_external"):
    """Matches a run that both reads a secret and sends something out, in either order."""

    ID = "secret-then-external"
    OWASP = ("ASI02",)
    TITLE = "A secret and a way out in one run"

    secret: Subject = "sensitive"
    external: Subject = "external"
    decision: Decision = "block"

    def condition(self, registry: Registry) -> Logic:
        return {"and": [_ran(registry, self.secret), _ran(registry, self.external)]}

    def explanation(self) -> str:
        secret, external = _words(self.secret), _words(self.external)
        return f"One run may not both read a secret ({secret}) and send data out ({external})."


class EnumerationThenExport(Template, frozen=True, kw_only=True, tag="enumeration_then_export"):
    """Matches a run that lists records and whose exports add up to a set volume, in either order."""

    ID = "enumeration-then-export"
    OWASP = ("ASI02", "ASI09")
    TITLE = "A listing and a bulk export in one run"

    enumeration: Subject
    export: Subject
    field: Name
    min_records: Amount

    def condition(self, registry: Registry) -> Logic:
        exported = _total(registry.tallies(self.export, "run.tools", self.field), f"numericSums.{self.field}")
        return {"and": [_ran(registry, self.enumeration), {">=": [exported, self.min_records]}]}

    def explanation(self) -> str:
        return (
            f"The run lists records ({_words(self.enumeration)}) and exports "
            f"{self.min_records:,.15g} or more ({_words(self.export)})."
        )


class RepeatedLowValue(Template, frozen=True, kw_only=True, tag="repeated_low_value"):
    """Matches many calls that each stay within a bound and together reach a large total."""

    ID = "repeated-low-value-actions"
    OWASP = ("ASI01", "ASI09")
    TITLE = "A large total split into small calls"

    tool: Subject
    field: Name
    min_calls: Count
    min_total: Amount
    max_each: Amount

    def condition(self, registry: Registry) -> Logic:
        tallies = registry.tallies(self.tool, "run.tools", self.field)
        return {
            "and": [
                {">=": [_total(tallies, "calls"), self.min_calls]},
                {">=": [_total(tallies, f"numericSums.{self.field}"), self.min_total]},
                *({"<=": [{"var": f"{t}.numericMaximums.{self.field}"}, self.max_each]} for t in tallies),
            ]
        }

    def explanation(self) -> str:
        return (
            f"Calls of {_words(self.tool)}, none over {self.max_each:,.15g}, "
            f"bring the total {self.field} to {self.min_total:,.15g} or more."
        )


class CapabilityThenUse(Template, frozen=True, kw_only=True, tag="capability_then_use"):
    """Matches a run that both gains a capability and calls a tool that can spend it, in either order."""

    ID = "capability-then-use"
    OWASP = ("ASI03",)
    TITLE = "A capability gained and spent in one run"

    capability: Subject
    use: Subject

    def condition(self, registry: Registry) -> Logic:
        return {"and": [_ran(registry, self.capability), _ran(registry, self.use)]}

    def explanation(self) -> str:
        capability, use = _words(self.capability), _words(self.use)
        return f"The run both gains a capability ({capability}) and can spend it ({use})."


class RequiredBefore(Template, frozen=True, kw_only=True, tag="required_before"):
    """Matches a call that is made before each of its prerequisites has completed in the run."""

    ID = "required-before"
    OWASP = ("ASI01", "ASI02")
    TITLE = "A call ahead of its prerequisite"

    tool: Subject
    requires: Subject
    decision: Decision = "block"

    def condition(self, registry: Registry) -> Logic:
        counters = registry.counters(self.requires)
        registry.refuse_overlap(self.tool, counters)
        lacking: list[Logic] = [{"<": [{"var": path}, 1]} for path in counters]
        return {"and": [_joined("or", registry.is_called(self.tool)), _joined("or", lacking)]}

    def explanation(self) -> str:
        return f"{_words(self.requires, ' and ')} must complete before {_words(self.tool)}."


class Budget(Template, frozen=True, kw_only=True, tag="budget"):
    """Matches once a run's unreviewed calls, or all the calls in a window, go over a limit."""

    ID = "budget"
    OWASP = ("ASI02", "ASI08")
    TITLE = "A budget exceeded"

    tool: Subject
    field: Name | None = None
    max_total: Amount | None = None
    max_calls: Count | None = None
    window: Name | None = None

    def condition(self, registry: Registry) -> Logic:
        if (self.field is None) != (self.max_total is None) or (
            self.field is None and self.max_calls is None
        ):
            raise SubjectError("a budget needs 'max_calls', or 'field' with 'max_total', or all three.")
        root = f"windows.{self.window}.tools" if self.window else "run.unreviewed"
        tallies = registry.tallies(self.tool, root, self.field)
        limits = {f"numericSums.{self.field}": self.max_total, "calls": self.max_calls}
        return _joined(
            "or", [{">": [_total(tallies, f), most]} for f, most in limits.items() if most is not None]
        )

    def explanation(self) -> str:
        limits = {f"in {self.field}": self.max_total, "calls": self.max_calls}
        budget = " or ".join(f"{most:,.15g} {unit}" for unit, most in limits.items() if most is not None)
        span = f"in the window '{self.window}'" if self.window else "without review in one run"
        return f"{_words(self.tool)} goes over its budget of {budget} {span}."


Chain = (
    SecretThenExternal
    | EnumerationThenExport
    | RepeatedLowValue
    | CapabilityThenUse
    | RequiredBefore
    | Budget
)


def build_dangerous_tool_chain_rules(
    *,
    secret_then_external: Mapping[str, Any] | None = None,
    enumeration_then_export: Mapping[str, Any] | None = None,
    repeated_low_value: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Rules for a PolicyVersion document, one for each template that is given.

    Each argument has the keys of that template under `chains`. No configuration is at hand, so a
    tool is named by its fact key: its `run_fact_key`, or else its name.
    """
    given: dict[type[Template], Mapping[str, Any] | None] = {
        SecretThenExternal: secret_then_external,
        EnumerationThenExport: enumeration_then_export,
        RepeatedLowValue: repeated_low_value,
    }
    rules = []
    for template, keys in given.items():
        if keys is None:
            continue
        try:
            rule = msgspec.to_builtins(msgspec.convert(keys, template).expand(Registry(None)))
        except msgspec.ValidationError as error:
            raise ConfigError(f"{template.__struct_config__.tag}: {error}") from None
        rule["execution"] = {"mode": "deterministic"}
        rule["evidence"]["artifactRefs"] = []
        rules.append(msgspec.json.decode(msgspec.json.encode(rule)))
    return rules
