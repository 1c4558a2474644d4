"""Finds and reads scenario files. Every fault is a line `file:line: cause`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runlatch.config.documents import Document, Place, read_document
from runlatch.config.load import load_config, parse_config
from runlatch.config.settings import Config
from runlatch.core.errors import ConfigError, suggestion
from runlatch.core.rulebook import Spec, millis
from runlatch.scenarios.steps import KINDS, Kill, Revive, Step, Wait

MAX_WAIT = "36500d"

_SUFFIXES = (".yaml", ".yml", ".json")
_CONFIGURATION_KEYS = ("tools", "extends", "rules", "policies")


class _File(Spec, frozen=True, kw_only=True):
    scenarios: list[Any]
    config: str | None = None


class _Entry(Step, frozen=True, kw_only=True):
    name: str
    steps: list[Any]
    config: str | None = None


@dataclass(frozen=True)
class Source:
    """A scenario's own configuration: the path of one, or one written out in place."""

    file: Path
    line: int
    text: str

    @property
    def is_inline(self) -> bool:
        return "\n" in self.text

    def load(self) -> Config:
        if self.is_inline:  # the padding makes a fault's line that of the scenario file
            return parse_config("\n" * self.line + self.text, self.file.parent, str(self.file))
        path = self.file.parent / self.text
        if not path.is_file():
            raise ConfigError(f"{self.file}:{self.line}: there is no configuration {path}.")
        return load_config(path)


@dataclass(frozen=True)
class Scenario:
    name: str
    file: Path
    line: int
    source: Source | None
    owner: Step  # of the steps that name no run
    steps: tuple[tuple[int, Step], ...]  # each with its line


def read_scenarios(paths: Sequence[Path]) -> list[Scenario]:
    """The scenarios in files and folders. Raises ConfigError with every fault."""
    scenarios: list[Scenario] = []
    faults: list[str] = []
    for given in paths:
        found = sorted(p for p in given.rglob("*") if _is_listed(p, given)) if given.is_dir() else [given]
        before = len(scenarios) + len(faults)
        for path in found:
            try:
                document = read_document(path)
                if path == given or not _is_configuration(document):
                    scenarios += _scenarios(document, path, faults)
            except ConfigError as error:
                faults += error.faults
        if len(scenarios) + len(faults) == before:
            faults.append(f"{given}: there is no scenario in it.")
    if faults:
        raise ConfigError(*dict.fromkeys(faults))
    return scenarios


def _is_listed(path: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return path.suffix.lower() in _SUFFIXES and not is_hidden and path.is_file()


def _is_configuration(document: Document) -> bool:
    return not document.has(("scenarios",)) and any(document.has((key,)) for key in _CONFIGURATION_KEYS)


def _entries(document: Document, place: Place) -> Iterator[tuple[Place, Any]]:
    """The entries of a list, apart from the empty ones."""
    node = document.root
    for step in place:
        node = node.value[step]
    entries = enumerate(node.value or ())
    return (((*place, index), entry.value) for index, entry in entries if entry.value is not None)


def _source(document: Document, path: Path, place: Place, text: str | None) -> Source | None:
    return Source(path, document.line((*place, "config")), text) if text else None


def _scenarios(document: Document, path: Path, faults: list[str]) -> Iterator[Scenario]:
    if _is_configuration(document):
        raise ConfigError(f"{path}: this is a configuration, not a scenario file. Give it with --config.")
    shared = _source(document, path, (), document.convert(_File).config)
    for place, _ in _entries(document, ("scenarios",)):
        try:
            entry = document.convert(_Entry, place)
        except ConfigError as error:
            faults += error.faults
            continue
        if not entry.steps:
            faults.append(document.fault(place, "this scenario has no steps."))
        steps = []
        for at, keys in _entries(document, (*place, "steps")):
            try:
                steps.append((document.line(at), _step(document, at, keys)))
            except ConfigError as error:
                faults += error.faults
        if sum(millis(step.wait) for _, step in steps if isinstance(step, Wait)) > millis(MAX_WAIT):
            faults.append(document.fault(place, f"this scenario waits for more than {MAX_WAIT} in all."))
        source = _source(document, path, place, entry.config) or shared
        yield Scenario(entry.name, path, document.line(place), source, entry, tuple(steps))


def _step(document: Document, place: Place, keys: Any) -> Step:
    if not isinstance(keys, dict) or not keys:
        raise ConfigError(
            document.fault(place, "a step is a mapping, such as `call: TOOL` or `checkpoint:`.")
        )
    kinds = [key for key in keys if key in KINDS]
    if len(kinds) > 1:
        cause = f"this step has both '{kinds[0]}' and '{kinds[1]}'. Start each step with its own dash."
        raise ConfigError(document.fault(place, cause))
    if not kinds:
        first = next(iter(keys))
        raise ConfigError(document.fault(place, f"there is no step '{first}'.{suggestion(first, KINDS)}"))
    step = document.convert(KINDS[kinds[0]], place)
    if isinstance(step, Kill | Revive) and (getattr(step, kinds[0]) == "tool") != (step.tool is not None):
        raise ConfigError(document.fault(place, f"`{kinds[0]}: tool` and `tool: NAME` go together."))
    return step
