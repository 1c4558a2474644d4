"""Finds the files, and tells their formats apart by shape."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from runlatch.core.errors import InputError
from runlatch.replay.transcripts.claude_code import is_claude_code, is_side_file, read_claude_code
from runlatch.replay.transcripts.codex import is_codex, read_codex
from runlatch.replay.transcripts.conversations import (
    UNKNOWN_FORMAT,
    holds_conversations,
    read_conversations,
    read_message_lines,
)
from runlatch.replay.transcripts.events import Transcript
from runlatch.replay.transcripts.messages import is_message
from runlatch.replay.transcripts.records import OnFault, Record, read_records, reporting
from runlatch.replay.transcripts.spans import holds_spans
from runlatch.replay.transcripts.traces import read_traces

SUFFIXES = (".json", ".jsonl", ".ndjson")
_RECORDS_TO_RECOGNISE = 100


def find_files(paths: Iterable[Path], on_fault: OnFault) -> list[Path]:
    """The files to read, each once: a file that two paths reach would count twice in every window."""
    files = {file.resolve(): file for path in paths for file in _files_at(path, on_fault)}
    return [file for real, file in files.items() if not is_side_file(real, files)]


def _files_at(path: Path, on_fault: OnFault) -> list[Path]:
    """The file itself, or the JSON files at any depth of a folder, by name."""
    try:
        if path.is_file():
            return [path]
        if not path.is_dir():
            cause = "this is no regular file; save it first" if path.exists() else "no such file or folder"
            on_fault(f"{path}: {cause}.")
            return []
        files = [file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file()]
    except OSError as error:
        on_fault(f"{path}: {error.strerror}.")
        return []
    # Names that start with "._" are macOS's notes on other files.
    files = [file for file in files if not file.name.startswith("._")]
    if not files:
        on_fault(f"{path}: this folder holds no {', '.join(SUFFIXES)} file.")
    return sorted(files)


def read_transcripts(
    path: Path | str, on_fault: OnFault | None = None, on_progress: Callable[[int], None] | None = None
) -> Iterator[Transcript]:
    """Streams the runs of a file or a folder.

    What cannot be read is left out, and `on_fault` gets a message with the file and line. Without
    `on_fault`, the messages are raised as one `InputError` after the last run. `on_progress` gets the
    number of bytes that have been read from the current file.
    """
    faults: list[str] = []
    report = on_fault or faults.append
    for file in find_files([Path(path)], report):
        records = read_records(file, report)
        with reporting(f"{file}:1", report):
            yield from _read_file(file, _watched(records, on_progress) if on_progress else records, report)
    if faults:
        raise InputError("\n".join(faults))


def _watched(records: Iterable[Record], on_progress: Callable[[int], None]) -> Iterator[Record]:
    for record in records:
        on_progress(record.end)
        yield record


def _read_file(path: Path, records: Iterator[Record], on_fault: OnFault) -> Iterator[Transcript]:
    opening: list[Record] = []  # A log can open with lines that say nothing of its format.
    for record in islice(records, _RECORDS_TO_RECOGNISE):
        opening.append(record)
        everything = chain(opening, records)
        if isinstance(record.value, list) and any(is_claude_code(v) or is_codex(v) for v in record.value):
            lines = (replace(record, value=value) for value in record.value)  # A log, saved as one array.
            return _read_file(path, chain(lines, records), on_fault)
        if is_claude_code(record.value):
            return read_claude_code(path, everything, on_fault)
        if is_codex(record.value):
            return read_codex(path, everything, on_fault)
        if holds_conversations(record.value):
            return read_conversations(everything, on_fault)
        if holds_spans(record.value):
            return read_traces(path, everything, on_fault)
        if is_message(record.value):
            return read_message_lines(everything, on_fault)
    if any(record.value != [] for record in opening):
        on_fault(f"{opening[0].place}: {UNKNOWN_FORMAT}.")
    return iter(())
