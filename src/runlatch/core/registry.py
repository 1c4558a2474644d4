"""What each declared tool offers to rules, worked out once."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from runlatch.core.bounds import RuleError
from runlatch.core.errors import suggestion
from runlatch.core.operators import pattern
from runlatch.core.rulebook import Condition, LedgerSpec, Metadata, NamedFact, Rulebook, Tool, millis

Place = tuple[str | int, ...]
Fault = tuple[Place, str]

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_INDEX = re.compile(r"\[(\d+|\*)\]")
_INDEX_STEP = re.compile(r"\.\d+(\.|$)")


def root(path: str) -> str:
    """The argument in which a path such as `lines[].amount` starts."""
    return path.split(".")[0].removesuffix("[]")


def _ledger_arguments(ledger: LedgerSpec | None) -> list[str]:
    if ledger is None:
        return []
    templates = f"{ledger.resource} {ledger.evidence and ledger.evidence.location}"
    return [*PLACEHOLDER.findall(templates), *filter(None, (ledger.changes, ledger.records))]


def _missing_field(schema: Any, path: str) -> tuple[str, Collection[str]] | None:
    """The first step of a path that a schema lacks, and the fields that it has there."""
    for step in path.replace("[]", "").split("."):
        while isinstance(schema, dict) and "items" in schema:
            schema = schema["items"]
        fields = schema.get("properties") if isinstance(schema, dict) else None
        if not fields or not isinstance(fields, dict):
            return None
        if step not in fields and not step.isdecimal():
            return step, fields
        schema = fields.get(step, schema)
    return None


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
        self._facts = (*self.numbers.values(), *self.lists.values())
        read = [
            *(condition.argument for condition in self.conditions),
            *spec.targets,
            *spec.identity,
            *_ledger_arguments(spec.ledger),
        ]
        self.arguments = self.listed | {*map(root, read), *(root(fact.path) for fact in self._facts)}
        self._paths = [*read, *spec.titles, *spec.secrets, *filter(None, [spec.idempotency_argument])]
        self.named = self.arguments | set(map(root, self._paths))  # `arguments` are those that rules may read
        self.subjects = {f"labels.{label}" for label in self.labels}
        if self.key is not None:
            self.subjects |= {f"tools.{self.key}", f"unreviewed.{self.key}"}
        self.definite_errors = frozenset(spec.definite_errors)
        self.deadline, self.idempotent_for = millis(spec.deadline), millis(spec.idempotent_for)

    def signature_faults(self, parameters: Collection[str]) -> Iterator[str]:
        """What is declared of arguments that the tool's function does not take."""
        needed = (fact.path for fact in self._facts if not (fact.where and "[]" in fact.path))
        for name in sorted((self.listed | set(map(root, (*self._paths, *needed)))) - set(parameters)):
            yield f"it has no argument '{name}', which is declared.{suggestion(name, parameters)}"

    def _path_faults(self) -> Iterator[str]:
        spec = self.spec
        paths = dict.fromkeys((*self._paths, *(fact.path for fact in self._facts)))
        for path in paths:
            # A schema is the whole list; names need not be.
            if path not in self.listed and (missing := _missing_field(spec.arguments, path)):
                step, fields = missing
                what = f"argument '{step}'" if step == root(path) else f"field '{step}' in '{path}'"
                yield f"{self.name} has no {what}.{suggestion(step, fields)}"
        whole_lists = (*spec.targets, *spec.titles, *spec.secrets)
        for path in (*paths, *spec.receipt):
            if _INDEX.search(path) or (path in whole_lists and _INDEX_STEP.search(path)):
                yield f"'{path}' picks from a list. Write [] for its items, as in `lines[].amount`."
        for path in (*_ledger_arguments(spec.ledger), *spec.receipt):
            if "[]" in path:
                yield f"'{path}' stands for several values, where `ledger` and `receipt` take one."

    def faults(self, rulebook: Rulebook) -> Iterator[Fault]:
        spec, place = self.spec, ("tools", self.name)
        for option in ("decimal_strings", "signed", "optional"):
            for field in sorted(set(getattr(spec, option)) - self.numbers.keys()):
                hint = suggestion(field, self.numbers)
                yield (*place, option), f"'{field}' is not a numeric fact of {self.name}.{hint}"
        metadata = spec.metadata or Metadata()
        for field in sorted(
            spec.facts.keys() & {*metadata.run_fact_numeric_keys, *metadata.run_fact_arg_keys}
        ):
            yield (
                (*place, "facts", field),
                f"'{field}' is a fact in `metadata` already. Give this one another name.",
            )
        yield from ((place, cause) for cause in self._path_faults())
        for condition in self.conditions:
            try:
                pattern(condition.matches), pattern(condition.unless or "")
            except RuleError as error:
                yield place, str(error)
        if rulebook.strict and spec.ledger is None and (spec.effect == "write" or "external" in self.labels):
            yield place, f"{self.name} has no `ledger:` block, which `strict: true` demands."
