"""What each declared tool offers to rules, worked out once."""

import re
from collections.abc import Iterator

from runlatch.core.bounds import RuleError
from runlatch.core.errors import suggestion
from runlatch.core.operators import pattern
from runlatch.core.rulebook import Condition, LedgerSpec, Metadata, NamedFact, Rulebook, Tool, millis

Place = tuple[str | int, ...]
Fault = tuple[Place, str]

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def root(path: str) -> str:
    """The argument in which a path such as `lines[].amount` starts."""
    return path.split(".")[0].removesuffix("[]")


def _ledger_arguments(ledger: LedgerSpec | None) -> list[str]:
    if ledger is None:
        return []
    templates = f"{ledger.resource} {ledger.evidence and ledger.evidence.location}"
    return [*PLACEHOLDER.findall(templates), *filter(None, (ledger.changes, ledger.records))]


class Declared:
    """A tool's declaration, with its facts in one form."""

    def __init__(self, name: str, spec: Tool) -> None:
        metadata = spec.metadata or Metadata()
        self.name, self.spec = name, spec
        opted_in = spec.metadata is not None or bool(spec.facts)
        self.key = (metadata.run_fact_key or name) if opted_in else None
        self.numbers = {field: NamedFact(path=field) for field in metadata.run_fact_numeric_keys}
        self.lists = {field: NamedFact(path=field) for field in metadata.run_fact_arg_keys}
        for field, fact in spec.facts.items():
            (self.numbers if fact.kind == "number" else self.lists)[field] = fact
        self.labels = {label if isinstance(label, str) else label.label for label in spec.labels}
        self.conditions = [each for each in (spec.trusted, *spec.labels) if isinstance(each, Condition)]
        listed = spec.arguments.get("properties", {}) if isinstance(spec.arguments, dict) else spec.arguments
        self.listed = set(listed) if isinstance(listed, (dict, tuple)) else set()
        self.used = {
            root(path)
            for path in (
                *(fact.path for fact in (*self.numbers.values(), *self.lists.values())),
                *(condition.argument for condition in self.conditions),
                *spec.targets,
                *spec.identity,
                *_ledger_arguments(spec.ledger),
            )
        }
        self.arguments = self.listed | self.used
        self.subjects = {f"labels.{label}" for label in self.labels}
        if self.key is not None:
            self.subjects |= {f"tools.{self.key}", f"unreviewed.{self.key}"}
        self.definite_errors = frozenset(spec.definite_errors)
        self.deadline, self.idempotent_for = millis(spec.deadline), millis(spec.idempotent_for)

    def faults(self, rulebook: Rulebook) -> Iterator[Fault]:
        spec, place = self.spec, ("tools", self.name)
        for option in ("decimal_strings", "signed", "optional"):
            for field in sorted(set(getattr(spec, option)) - self.numbers.keys()):
                hint = suggestion(field, self.numbers)
                yield (*place, option), f"'{field}' is not a numeric fact of {self.name}.{hint}"
        if self.listed and isinstance(spec.arguments, dict):  # a schema is the whole list; names need not be
            for field in sorted(self.used - self.listed):
                yield place, f"{self.name} has no argument '{field}'.{suggestion(field, self.listed)}"
        for condition in self.conditions:
            try:
                pattern(condition.matches), pattern(condition.unless or "")
            except RuleError as error:
                yield place, str(error)
        if rulebook.strict and spec.ledger is None and (spec.effect == "write" or "external" in self.labels):
            yield place, f"{self.name} has no `ledger:` block, which `strict: true` demands."
