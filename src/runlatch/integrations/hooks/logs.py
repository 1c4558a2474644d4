"""A call that the user refuses or interrupts fires no hook. The host's own log says which it was."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runlatch.core.values import decoder, texts

TAIL = 4 << 20

_CODEX_REFUSED = re.compile(
    r"(Command|Tool call) blocked by PreToolUse hook|.{0,80}(user (rejected|cancelled) MCP tool call"
    r"|MCP tool call (requires approval|blocked by))",
    re.DOTALL,
).match
_CODEX_RUNNING = re.compile(r".{0,80}Process running with session", re.DOTALL).match
_decode = decoder(object).decode


class Fate(NamedTuple):
    ended: bool = False
    began: bool | None = None  # None where the log does not say
    arguments: dict[str, Any] | None = None


def read_tail(path: str | None) -> list[bytes]:
    if not path or not Path(path).is_file():
        return []
    with suppress(OSError), Path(path).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL))
        return log.read().splitlines()
    return []


def fate_of(call_id: str, lines: list[bytes]) -> Fate:
    ended, began, arguments, wanted = False, None, None, call_id.encode()
    for line in lines:
        try:
            entry = _decode(line) if wanted in line else None
        except (ValueError, RecursionError):
            continue
        match entry:
            case {"payload": {"call_id": found, "output": output}} if found == call_id:
                text = " ".join(texts(output))
                ended, began = not _CODEX_RUNNING(text), False if _CODEX_REFUSED(text) else None
            case {"message": {"content": [{"id": found, "input": dict(given)}]}} if found == call_id:
                arguments = given
            case {"message": {"content": [{"tool_use_id": found}, *_]}, **fields} if found == call_id:
                ended = True
                if fields.get("toolDenialBeforeRun") is True:
                    began = False
                elif fields.get("toolCallEnded") == "stopped_during_run":
                    began = True
    return Fate(ended, began, arguments)
