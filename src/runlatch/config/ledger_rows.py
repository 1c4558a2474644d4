"""Reads ledger rows from JSON, JSON Lines or YAML. Every fault has its file and line."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from runlatch.config.documents import Document, Place, parse_document, read_text
from runlatch.config.nodes import Node
from runlatch.core.errors import ConfigError
from runlatch.core.ledger import Row
from runlatch.core.secrets import masked, secret_places

MAX_FAULTS = 50

_TIMES = (
    ("at",),
    ("credential", "expiresAt"),
    ("instruction", "review", "expiresAt"),
    ("retry", "idempotentUntil"),
    ("evidence", "dueAt"),
)
_WHOLE_OBJECT = re.compile(r'\s*\{\s*".*\}\s*')


def read_rows(path: str | Path, now: datetime) -> list[Row]:
    """A list of rows, one row, or one row a line. A row with no `at` is judged as of `now`."""
    rows: list[Row] = []
    faults: list[str] = []
    try:
        for document in _rows(read_text(path), str(path), faults):
            try:
                rows.append(_row(document, now))
            except ConfigError as error:
                faults += error.faults
            if len(faults) > MAX_FAULTS:
                break
    except ConfigError as error:
        faults += error.faults
    if len(faults) > MAX_FAULTS:
        faults[MAX_FAULTS:] = [f"{path}: stopped after {MAX_FAULTS} faults."]
    if faults:
        raise ConfigError(*map(masked, faults))
    if not rows:
        raise ConfigError(f"{path}: the file holds no rows.")
    return rows


def _rows(text: str, name: str, faults: list[str]) -> Iterator[Document]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    named_lines = name.lower().endswith((".jsonl", ".ndjson"))
    if named_lines and lines and lines[0][1].strip() in ("[", "{"):  # one JSON value, despite its name
        yield from _split(parse_document(text, name, json_line=1), faults)
    elif named_lines or (len(lines) > 1 and all(_WHOLE_OBJECT.fullmatch(line) for _, line in lines[:2])):
        for number, line in lines:
            try:
                yield from _split(parse_document(line, name, json_line=number), faults)
            except ConfigError as error:
                faults += error.faults
                if len(faults) > MAX_FAULTS:
                    return
    elif lines:
        yield from _split(parse_document(text, name), faults)


def _split(document: Document, faults: list[str]) -> Iterator[Document]:
    faults += document.faults
    root = document.root
    if isinstance(root.value, dict):
        if "boundaries" in root.value and "row" in root.value:  # a line of `ledger list --json`
            root = root.value["row"]
        elif len(root.value) == 1 and (listed := root.value.keys() & {"rows", "cases"}):
            root = root.value[listed.pop()]
    for node in root.value if isinstance(root.value, list) else [root]:
        if node.value is not None:
            yield Document(document.name, node)


def _row(document: Document, now: datetime) -> Row:
    root = document.root
    if not isinstance(root.value, dict):
        raise ConfigError(document.fault((), "a row must be a mapping of keys to values."))
    # Before anything else, because the other faults quote what they find.
    if places := list(secret_places(root.plain())):
        cause = "holds a secret, which no row may. Remove it, revoke it, and put its reference in its place."
        raise ConfigError(*(document.fault(place, f"{_spelt(place)} {cause}") for place in places))
    if "at" not in root.value or root.value["at"].value is None:
        root.value["at"] = Node(now.isoformat(), root.line, now.isoformat())
    faults = [fault for place in _TIMES if (fault := _fix_time(document, place))]
    try:
        row = Document(document.name, root, tuple(faults)).convert(Row)
    except ConfigError as error:
        raise ConfigError(*(fault.replace(" the file", " the row") for fault in error.faults)) from None
    return row


def _spelt(place: Place) -> str:
    return ".".join(step for step in place if isinstance(step, str)) or "a key"


def _fix_time(document: Document, place: Place) -> str | None:
    """Respells a time as RFC 3339. One with no zone could lie on either side of an expiry."""
    node = document.root
    for step in place:
        if not isinstance(node.value, dict) or step not in node.value:
            return None
        node = node.value[step]
    text = node.text.strip()
    if node.value is None or (place != ("at",) and node.value == text and text.casefold() in ("", "unknown")):
        node.value, node.text = None, ""
        return None
    try:
        time = datetime.fromisoformat(re.sub(r" ?(UTC|GMT|Z)$", "Z", text.upper()))
    except ValueError:
        time = None
    if time is not None and time.tzinfo is not None:
        node.value = node.text = time.isoformat()
        return None
    node.failed = True
    cause = "has no time zone" if time else "is not a time"
    return document.fault(place, f"{_spelt(place)} {cause}. Write it as 2027-01-02T12:00:00Z.")
