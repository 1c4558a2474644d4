"""Reads Claude Code's session logs. A session is one run, subagents included, as it is for its hooks."""

import heapq
import json
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runlatch.replay.transcripts.events import Context, Prompt, Recording, Transcript, recorded_time
from runlatch.replay.transcripts.messages import read_message
from runlatch.replay.transcripts.records import OnFault, Record, read_records, reporting


def is_claude_code(value: Any) -> bool:
    match value:
        case {"type": "user" | "assistant", "message": dict()} | {"type": str(), "sessionId": _}:
            return True
        case {"type": "summary", "leafUuid": _} | {"type": "file-history-snapshot"}:
            return True
    return False


def is_side_file(path: Path, others: Container[Path]) -> bool:
    """Whether this is the sessions' index, or belongs to a session whose log is among the others."""
    return path.name == "sessions-index.json" or any(
        folder.name in ("subagents", "tool-results") and Path(f"{folder.parent}.jsonl") in others
        for folder in path.parents
    )


def read_claude_code(path: Path, records: Iterable[Record], on_fault: OnFault) -> Iterator[Transcript]:
    subagents = sorted((path.with_suffix("") / "subagents").rglob("*.jsonl"))
    # Each is read whole, since a session can have more subagents than a process can have open files.
    logs = [records, *(list(read_records(log, on_fault)) for log in subagents)]
    recording, seen = Recording(), set()
    session, place, has_main_chain = None, f"{path}:1", False
    for at, record in heapq.merge(*map(_timed, logs), key=lambda timed: timed[0]):
        entry = record.value
        if not isinstance(entry, dict):
            continue
        if isinstance(uuid := entry.get("uuid"), str):
            if uuid in seen:  # A resumed session writes its history again.
                continue
            seen.add(uuid)
        session = entry.get("sessionId") or entry.get("session_id") or session
        recording.at = at or None
        side_chain = bool(entry.get("isSidechain") or entry.get("parent_tool_use_id"))
        has_main_chain |= "message" in entry and not side_chain
        start = len(recording.events)
        with reporting(record.place, on_fault):
            _read_entry(recording, entry)
        added = recording.events[start:]
        if side_chain and has_main_chain:
            # The model wrote a subagent's prompt. It vouches for nothing, and brings in nothing new.
            recording.events[start:] = [event for event in added if not isinstance(event, Prompt)]
        elif side_chain or entry.get("isMeta") or entry.get("isCompactSummary") or entry.get("isSynthetic"):
            recording.events[start:] = [
                Context(event.text, event.at) if isinstance(event, Prompt) else event for event in added
            ]
    if recording.events:
        transcript = recording.transcript(str(session or path.name), place, "claude-code")
        yield transcript if has_main_chain else replace(transcript, id=f"{transcript.id}/{path.stem}")


def _timed(records: Iterable[Record]) -> Iterator[tuple[int, Record]]:
    at = 0
    for record in records:
        if isinstance(record.value, dict):
            at = recorded_time(record.value.get("timestamp")) or at
        yield at, record


def _read_entry(recording: Recording, entry: dict[str, Any]) -> None:
    match entry:
        case {"type": "user" | "assistant" as role, "message": dict(message)}:
            read_message(recording, {"role": role, **message})
        case {"attachment": {"type": "queued_command", "prompt": content}}:
            read_message(recording, {"role": "user", "content": content})
        case {"attachment": {"content": content}} if content:
            recording.context(
                content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
            )
