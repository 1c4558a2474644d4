"""Gathers each file's policies, chains and short rules, and remembers where every rule was written."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from runlatch.config.documents import Document, Place, read_document
from runlatch.config.policies import PolicyVersion
from runlatch.config.source import Layer, Listing
from runlatch.config.subjects import Registry
from runlatch.config.templates import Template
from runlatch.core.errors import ConfigError, InputError
from runlatch.core.rulebook import Policy, Rule
from runlatch.core.values import content_hash

Origin = tuple[Document, Place]
Makers = dict[Place, Callable[[], Rule]]

# Where a document keeps what the rulebook calls by these names.
_DOCUMENT_KEYS = {
    "id": ("ruleId",),
    "approvers": ("then", "approverGroup"),
    "decision": ("then", "decision"),
    "gate": ("interceptionPoint",),
    "evaluated_fields": ("evidence", "evaluatedFields"),
}


class Gatherer:
    """Takes the layers from the baseline down."""

    def __init__(self, registry: Registry, environment: str) -> None:
        self.registry, self.environment = registry, environment
        self.policies: list[Policy] = []
        self.files: list[Path] = []
        self.faults: list[str] = []
        self.notes: list[str] = []
        self._origins: list[tuple[Origin, list[Origin]]] = []

    def rules(self) -> list[Rule]:
        return [rule for policy in self.policies for rule in policy.rules]

    def add(self, layer: Layer) -> None:
        for index, entry in enumerate(layer.file.policies):
            try:
                self._add_document(layer, index, Listing(path=entry) if isinstance(entry, str) else entry)
            except ConfigError as error:
                self.faults += error.faults
        self._add_own(layer)

    def fault(self, place: Place, cause: str) -> str:
        """A fault at a place under the rulebook's `policies`."""
        (document, start), rules = self._origins[int(place[0])]
        if len(place) > 2 and place[1] == "rules":
            document, start = rules[int(place[2])]
            key = str(place[3]) if len(place) > 3 else ""
            keys = _DOCUMENT_KEYS.get(key, (key,)) if document.has((*start, "ruleId")) else (key,)
            start = (*start, *keys)
        return document.fault(start, cause)

    def _add_document(self, layer: Layer, index: int, listing: Listing) -> None:
        path = layer.existing(("policies", index), listing.path)
        version, document = read_document(path).salvage(PolicyVersion)
        self.files.append(path)
        self.faults += document.faults
        makers: Makers = {("rules", n): rule.rule for n, rule in enumerate(version.rules)}
        rules, origins = self._build(document, makers)
        policy = version.policy(rules, shadow=listing.mode == "shadow")
        if not self._in_scope(layer, index, version):
            return
        for position, other in enumerate(self.policies):
            if other.id == policy.id and other.hash == policy.hash:
                self.policies[position] = replace(other, shadow=other.shadow and policy.shadow)
                return
            if other.id == policy.id:
                cause = f"another policy with the id '{policy.id}' is already listed."
                raise ConfigError(layer.fault(("policies", index), cause))
        if not version.rules and not document.faults:
            raise ConfigError(
                document.fault(("rules",), "the policy has no rules, so it would decide nothing.")
            )
        if version.status == "draft" and not policy.shadow:
            self.notes.append(f"Policy '{policy.id}' is a draft. It is listed, so it is enforced.")
        self.policies.append(policy)
        self._origins.append(((document, ("policyId",)), origins))

    def _in_scope(self, layer: Layer, index: int, version: PolicyVersion) -> bool:
        scope, listed = version.scope.environments, layer.file.environments
        if not scope or self.environment in scope:
            return True
        mismatch = (
            f"'{version.policy_id}' is for {', '.join(scope)}, and the environment is {self.environment}"
        )
        # Only the file that lists a policy can excuse it, so one that extends it cannot switch it off.
        if self.environment not in listed or not set(scope) & set(listed):
            advice = f"If that is meant, add `environments: [{scope[0]}, {self.environment}]` to this file."
            raise ConfigError(layer.fault(("policies", index), f"policy {mismatch}. {advice}"))
        self.notes.append(f"Policy {mismatch}, so it is not enforced here.")
        return False

    def _add_own(self, layer: Layer) -> None:
        file = layer.file
        taken = {rule.id for rule in self.rules()} | {rule.id for rule in file.rules}
        taken |= {chain.id for chain in file.chains if chain.id}
        makers: Makers = {}
        makers |= {("chains", n): partial(self._expand, chain, taken) for n, chain in enumerate(file.chains)}
        makers |= {("rules", n): rule.rule for n, rule in enumerate(file.rules)}
        rules, origins = self._build(layer.document, makers)
        if rules:
            name = _unused(layer.path.stem, {policy.id for policy in self.policies})
            digest = content_hash(rules)
            self.policies.append(
                Policy(id=name, version=digest[:12], hash=digest, rules=rules, status="file")
            )
            self._origins.append(((layer.document, ()), origins))

    def _expand(self, chain: Template, taken: set[str]) -> Rule:
        rule = chain.expand(self.registry).rule()
        if chain.id is None:
            rule = replace(rule, id=_unused(rule.id, taken))
            taken.add(rule.id)
        return rule

    def _build(self, document: Document, makers: Makers) -> tuple[tuple[Rule, ...], list[Origin]]:
        rules, origins = [], []
        for place, make in makers.items():
            try:
                rules.append(make())
                origins.append((document, place))
            except InputError as error:
                where = "in 'when', " if document.has((*place, "when")) else ""
                self.faults.append(document.fault((*place, "when"), f"{where}{error}"))
        return tuple(rules), origins


def _unused(name: str, taken: set[str]) -> str:
    return name if name not in taken else next(f"{name}-{n}" for n in count(2) if f"{name}-{n}" not in taken)
