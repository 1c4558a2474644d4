"""PolicyVersion documents, and how rules become a policy of the rulebook."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from runlatch.config.expressions import checked_condition
from runlatch.core.rulebook import Decision, Gate, Policy, Rule, Spec
from runlatch.core.values import content_hash

Mode = Literal["enforce", "shadow"]
Name = Annotated[str, Meta(min_length=1)]


class _Camel(Spec, frozen=True, kw_only=True, rename="camel"):
    pass


class Scope(_Camel, frozen=True, kw_only=True):
    """Where a policy applies. An empty list means everywhere."""

    workflow_ids: tuple[str, ...] = ()
    agent_ids: tuple[str, ...] = ()
    step_ids: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()


class When(_Camel, frozen=True, kw_only=True):
    """A JSON Logic expression whose paths start with `context.`."""

    expression: dict[str, Any] | bool


class Then(_Camel, frozen=True, kw_only=True):
    """What a rule decides when it matches."""

    decision: Decision
    reason: str = ""
    reason_codes: tuple[str, ...] = ()
    approver_group: str | None = None


class Execution(_Camel, frozen=True, kw_only=True):
    """No model takes part in a decision, so there is one mode."""

    mode: Literal["deterministic"] = "deterministic"


class Evidence(_Camel, frozen=True, kw_only=True):
    """What a decision's record holds beside the paths that the expression reads."""

    evaluated_fields: tuple[str, ...] = ()
    artifact_refs: tuple[str, ...] = ()


class PolicyRule(_Camel, frozen=True, kw_only=True):
    """One rule of a PolicyVersion."""

    rule_id: Name
    name: str = ""
    description: str = ""
    interception_point: Gate | None = None
    when: When
    then: Then
    execution: Execution = Execution()
    evidence: Evidence = Evidence()
    mode: Mode = "enforce"
    owasp: tuple[str, ...] = ()

    def rule(self) -> Rule:
        return Rule(
            id=self.rule_id,
            when=checked_condition(self.when.expression),
            decision=self.then.decision,
            reason=self.then.reason or self.description or self.name,
            reason_codes=self.then.reason_codes,
            approvers=self.then.approver_group,
            gate=self.interception_point,
            shadow=self.mode == "shadow",
            evaluated_fields=self.evidence.evaluated_fields,
            owasp=self.owasp,
        )


class PolicyVersion(_Camel, frozen=True, kw_only=True):
    """One version of a policy. Once it is published, its content cannot change."""

    schema: str | None = field(default=None, name="$schema")
    schema_version: Literal["1.0.0"] = "1.0.0"
    policy_id: Name
    workspace_id: str = ""
    name: str = ""
    description: str = ""
    status: Literal["draft", "published"] = "published"
    version: Name
    policy_kind: str = "guardrail"
    mode: Mode = "enforce"
    scope: Scope = Scope()
    default_decision: Decision = "allow"
    rules: tuple[PolicyRule, ...]

    def policy(self, rules: tuple[Rule, ...], *, shadow: bool) -> Policy:
        # The resolved rules stand in for the expressions, where 500 and 500.0 are one number.
        prose = [(rule.name, rule.description, rule.evidence) for rule in self.rules]
        return Policy(
            id=self.policy_id,
            version=self.version,
            hash=content_hash([msgspec.structs.replace(self, schema=None, rules=()), prose, rules]),
            rules=rules,
            status=self.status,
            default_decision=self.default_decision,
            shadow=shadow or self.mode == "shadow",
            agents=self.scope.agent_ids,
            workflows=self.scope.workflow_ids,
            steps=self.scope.step_ids,
        )
