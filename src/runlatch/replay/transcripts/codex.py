"""Reads Codex's rollout logs. Tools are named as Codex names them to its hooks."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runlatch.replay.transcripts.events import Recording, Transcript, recorded_name, recorded_time
from runlatch.replay.transcripts.messages import arguments_of, read_message
from runlatch.replay.transcripts.records import OnFault, Record, reporting

_LINE_TYPES = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")
_SHELLS = ("shell", "shell_command", "exec_command", "container.exec")


def is_codex(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in _LINE_TYPES and "payload" in value


def read_codex(path: Path, records: Iterable[Record], on_fault: OnFault) -> Iterator[Transcript]:
    recording, session = Recording(), None
    for record in records:
        match record.value:
            case {"type": "session_meta", "payload": dict(meta)}:
                session = session or meta  # A fork repeats its parent's header after its own.
            case {"type": "response_item", "payload": item}:
                recording.at = recorded_time(record.value.get("timestamp")) or recording.at
                with reporting(record.place, on_fault):
                    read_message(recording, _as_hooks_see(item, session))
    if recording.events:
        yield recording.transcript(
            recorded_name((session or {}).get("id")) or path.name, f"{path}:1", "codex"
        )


def _as_hooks_see(item: Any, session: dict[str, Any] | None) -> Any:
    def call(name: str, command: Any) -> dict[str, Any]:
        return {**item, "type": "function_call", "name": name, "arguments": {"command": command}}

    match item, session:
        case {"role": "user"}, {"source": {"subagent": _}}:
            return {**item, "role": "parent"}  # Another model wrote a subagent's prompt.
        case {"type": "local_shell_call", "action": {"command": command}}, _:
            return call("Bash", _command_line(command))
        case {"type": "custom_tool_call", "name": "apply_patch"}, _:
            return call("apply_patch", item.get("input"))
        case {"type": "function_call", "name": str(name)}, _:
            match name in _SHELLS, arguments_of(item.get("arguments")), item.get("namespace"):
                case True, {"cmd": command} | {"command": command}, _:
                    return call("Bash", _command_line(command))
                case False, {"input": patch}, _ if name == "apply_patch":
                    return call(name, patch)
                case False, _, str(namespace) if namespace.startswith("mcp__"):
                    return {**item, "name": f"{namespace.removesuffix('__')}__{name}"}
    return item


def _command_line(command: Any) -> Any:
    match command:
        case [str(shell), "-c" | "-lc", str(script)] if shell.endswith("sh"):
            return script
        case [*words]:
            return shlex.join(map(str, words))
    return command
