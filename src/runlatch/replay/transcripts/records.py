"""Splits a file into JSON values: one a line, or documents that span lines."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct

from runlatch.replay.transcripts.events import Malformed

MAX_RECORD_BYTES = 256 * 2**20

OnFault = Callable[[str], None]

_BOM = b"\xef\xbb\xbf"
_VALUE_STARTS = re.compile(r"\S")
_TOO_LARGE = f"one JSON value may take {MAX_RECORD_BYTES >> 20} MB. Save the runs as JSON Lines, one a line"


class Record(Struct, frozen=True):
    value: Any
    path: Path
    line: int
    end: int  # how many of the file's bytes have been read

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"


@contextmanager
def reporting(place: str, on_fault: OnFault) -> Iterator[None]:
    """Turns a bad record into a message, so that the records after it are still read."""
    try:
        yield
    except Malformed as error:
        on_fault(f"{place}: {error}.")
    except RecursionError:
        on_fault(f"{place}: the JSON is nested too deeply.")


def read_records(path: Path, on_fault: OnFault) -> Iterator[Record]:
    try:
        with path.open("rb") as file, reporting(f"{path}:1", on_fault):
            # Two whole lines after a broken one mean JSON Lines whose start was cut off.
            whole = [_is_whole(line) for _, line in islice(_lines(file), 3)]
            by_line = whole[:1] == [True] or whole[1:] in ([True], [True, True])
            file.seek(0)
            yield from (_line_records if by_line else _document_records)(path, file, on_fault)
    except OSError as error:
        on_fault(f"{path}: {error.strerror}.")


def _lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b""), 1):
        if len(line) > MAX_RECORD_BYTES:
            raise Malformed(f"line {number} is too long: {_TOO_LARGE}")
        if line := line.removeprefix(_BOM).strip():
            yield number, line


def _is_whole(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line.decode(errors="replace")), dict | list)
    except (ValueError, RecursionError):
        return False


def _line_records(path: Path, file: BinaryIO, on_fault: OnFault) -> Iterator[Record]:
    for number, line in _lines(file):
        try:
            value = json.loads(line.decode())
        except (ValueError, RecursionError) as error:
            on_fault(f"{path}:{number}: {_cause(error)}. This line is left out.")
        else:
            yield Record(value, path, number, file.tell())


def _document_records(path: Path, file: BinaryIO, on_fault: OnFault) -> Iterator[Record]:
    size = path.stat().st_size
    if size > MAX_RECORD_BYTES:
        raise Malformed(_TOO_LARGE)
    line, counted, position = 1, 0, 0
    try:
        text = file.read().decode("utf-8-sig")
        while start := _VALUE_STARTS.search(text, position):
            line += text.count("\n", counted, start.start())
            counted = start.start()
            value, position = json.JSONDecoder().raw_decode(text, counted)
            yield Record(value, path, line, size * position // len(text))
    except (ValueError, RecursionError) as error:
        if isinstance(error, UnicodeDecodeError):
            line = error.object.count(b"\n", 0, error.start) + 1
        on_fault(f"{path}:{getattr(error, 'lineno', line)}: {_cause(error)}.")


def _cause(error: Exception) -> str:
    match error:
        case UnicodeDecodeError():
            return "the text is not UTF-8"
        case RecursionError():
            return "the JSON is nested too deeply"
        case json.JSONDecodeError(msg=message, colno=column):
            if message.startswith("Unterminated") or not error.doc[error.pos :].strip():
                return "the JSON is cut short"
            return f"this is not JSON ({message.removesuffix(' at').lower()} at column {column})"
    return "a number has too many digits"
