"""Reads the YAML and JSON files that users write. Every fault is a line `file:line: cause`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from runlatch.config.nodes import MAX_BYTES, Builder, Node
from runlatch.config.shapes import Fitter, shape_of
from runlatch.core.errors import ConfigError

T = TypeVar("T")
Place = Sequence[str | int]  # the keys and indexes that lead to a value


@dataclass(frozen=True)
class Document:
    """A parsed file. `faults` are those that left it readable, such as a key given twice."""

    name: str
    root: Node
    faults: tuple[str, ...] = ()
    expanded: Mapping[str, str] = field(default_factory=dict, repr=False)  # the variables that it read

    @property
    def value(self) -> Any:
        """The content as plain data."""
        if self.faults:
            raise ConfigError(*self.faults)
        return self.root.plain()

    def has(self, place: Place) -> bool:
        return self._find(place)[1]

    def line(self, place: Place) -> int:
        """The line of a value or, where the file leaves it out, of what would hold it."""
        return self._find(place)[0].line

    def fault(self, place: Place, cause: str) -> str:
        return f"{self.name}:{self.line(place)}: {cause}"

    def convert(self, kind: type[T], place: Place = ()) -> T:
        """The value at a place as a msgspec type. Raises ConfigError with every fault."""
        value, rest = self.salvage(kind, place)
        if rest.faults:
            raise ConfigError(*rest.faults)
        return value

    def salvage(self, kind: type[T], place: Place = ()) -> tuple[T, "Document"]:
        """Converts what is sound, so that a caller can look for further faults in the same pass.

        The document that comes back mirrors the value, and carries the faults of what was left out.
        Raises ConfigError where no value is left.
        """
        node, found = self._find(place)
        name = "the file" if not place else f"'{place[-1]}'" if isinstance(place[-1], str) else "this entry"
        fitter = Fitter()
        fitted = fitter.fit(node if found else Node(None, node.line), shape_of(kind), name)
        faults = (*self.faults, *(f"{self.name}:{line}: {cause}" for line, cause in sorted(fitter.faults)))
        if fitted is None:
            raise ConfigError(*faults)
        rest = replace(self, root=fitted, faults=faults)
        try:
            return msgspec.convert(fitted.plain(), kind), rest
        except msgspec.ValidationError as error:
            cause, _, path = str(error).partition(" - at `$")
            steps = [key or int(index) for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path)]
            raise ConfigError(*faults, rest.fault(steps, cause.rstrip(".") + ".")) from None

    def _find(self, place: Place) -> tuple[Node, bool]:
        node = self.root
        for step in place:
            entries = node.value
            steps = range(len(entries)) if isinstance(entries, list) else entries
            if not isinstance(steps, range | dict) or step not in steps:
                return node, False
            node = entries[step]
        return node, True


def parse_document(
    text: str, name: str, environment: Mapping[str, str] | None = None, *, json_line: int | None = None
) -> Document:
    """Parses JSON where the name ends in `.json`, else YAML. With an environment, expands `${NAME}`.

    With `json_line`, the text is that line of a JSON Lines file.
    """
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{name}: the file is larger than {MAX_BYTES >> 20} MiB.")
    builder = Builder(name, environment)
    text = text.removeprefix("\ufeff")
    if json_line or name.lower().endswith(".json"):
        builder.read_json(text, json_line or 1)
    else:
        builder.read_yaml(text)
    return Document(name, builder.root, tuple(builder.faults), builder.expanded)


def read_document(path: str | Path, environment: Mapping[str, str] | None = None) -> Document:
    """Reads a UTF-8 file and parses it."""
    return parse_document(read_text(path), str(path), environment)


def read_text(path: str | Path) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: the file is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{path}: the file is larger than {MAX_BYTES >> 20} MiB.")
    return text
