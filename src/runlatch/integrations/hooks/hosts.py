"""What each host sends, and the replies that it obeys. A host ignores any other reply, and runs the tool."""

import re
from typing import Any, NamedTuple

import msgspec

from runlatch.core.errors import InputError
from runlatch.core.values import decoder, dig
from runlatch.integrations.mcp.results import output_of

Reply = dict[str, Any]

MAX_EVENT = 128 << 20
TIMEOUT = 30  # seconds


class Host(NamedTuple):
    title: str
    settings: str  # in the project
    events: tuple[str, ...]
    options: dict[str, Any]  # of each hook
    asking_modes: tuple[str, ...]  # the permission modes in which an `ask` reaches a person


CLAUDE_CODE, CODEX = "claude-code", "codex"
_EVENTS = ("UserPromptSubmit", "PreToolUse", "PostToolUse", "SessionEnd")
HOSTS = {
    CLAUDE_CODE: Host(
        "Claude Code",
        ".claude/settings.local.json",
        (*_EVENTS, "PostToolUseFailure", "PostToolBatch"),
        {"onFailure": "block"},
        ("default", "acceptEdits", "plan", "auto"),
    ),
    CODEX: Host("Codex", ".codex/hooks.json", _EVENTS, {}, ()),
}
SHELLS = ("Bash", "PowerShell", "Monitor")
SCHEDULERS = ("CronCreate", "ScheduleWakeup")  # their `prompt` comes back later, as if the user sent it

_HALF_A_PAIR = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_HOST_TAG = r"(?:[a-z]+[-_][a-z_-]+|channel|skill|tick|event)"
_HOST_OPENS, _HOST_CLOSES = re.compile(rf"<{_HOST_TAG}[\s>]"), re.compile(rf"</{_HOST_TAG}>")
_SHAPE_KEYS = ("type", "mode", "status")


class Ended(msgspec.Struct):
    """One call of a batch, with what the model is about to be told of it."""

    tool_use_id: str
    tool_response: Any = None


class Event(msgspec.Struct, kw_only=True):
    hook_event_name: str
    session_id: str
    host: str = ""
    cwd: str = ""
    transcript_path: str | None = None
    permission_mode: str | None = None
    agent_id: str | None = None
    turn_id: str | None = None
    prompt: str = ""
    source: Any = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    tool_response: Any = None
    error: Any = None
    is_interrupt: bool | None = None
    tool_calls: list[Ended] = []

    @property
    def arguments(self) -> dict[str, Any]:
        given = self.tool_input
        return given if type(given) is dict else {} if given is None else {"input": given}

    @property
    def run_id(self) -> str:
        """Codex gives a proxy the same id, and a run has one owner."""
        return f"codex-{self.session_id}" if self.host == CODEX else self.session_id

    @property
    def is_mcp(self) -> bool:
        return self.tool_name.startswith("mcp__")

    @property
    def failed(self) -> bool:
        return self.hook_event_name == "PostToolUseFailure"


_decode = decoder(Event).decode


def read_event(data: bytes, host: str | None) -> Event:
    if len(data) > MAX_EVENT:
        raise InputError(f"The hook's event is larger than {MAX_EVENT >> 20} MiB.")
    # JavaScript cuts a long output anywhere, and that can leave half a character.
    data = _HALF_A_PAIR.sub(lambda found: found[1] or b"?", data)
    try:
        event = _decode(data.decode("utf-8-sig"))
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(f"The hook's input is not an event of Claude Code or Codex: {error}.") from None
    event.host = host or (CODEX if event.turn_id else CLAUDE_CODE)
    return event


def split_prompt(event: Event) -> tuple[str, str]:
    """The user's words, and the text that the host put in. Quoted text can hold a closing tag."""
    text = event.prompt
    if event.source not in (None, "user", "sdk"):
        return "", text
    if (opening := _HOST_OPENS.search(text)) is None:
        return text, ""
    end = max((tag.end() for tag in _HOST_CLOSES.finditer(text, opening.end())), default=len(text))
    return f"{text[: opening.start()]} {text[end:]}".strip(), text[opening.start() : end]


def result_of(event: Event) -> Any:
    """What rules read as `output`: what the model would be shown, without the host's wrapping."""
    response = event.tool_response
    if event.failed:
        return event.error
    if event.is_mcp and type(response) is not dict:
        return output_of({"content": response})
    if event.is_mcp:
        return output_of(response) if response.keys() & {"content", "structuredContent"} else response
    match response:
        case {"stdout": str(out), "stderr": str(err)}:
            return f"{out}\n{err}" if err else out
        case {"type": "text", "file": {"content": str(text)}}:
            return text
        case {"type": "image" | "pdf" | "parts"}:
            return "The file is not text."
    return response


def is_error(event: Event) -> bool:
    return event.failed or (event.is_mcp and dig(event.tool_response, ("isError",)) is True)


def permission(decision: str, reason: str, for_user: str = "") -> Reply:
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision}
    reply = {"hookSpecificOutput": {**output, "permissionDecisionReason": reason}}
    return {**reply, "systemMessage": for_user} if for_user else reply


def with_arguments(event: Event, arguments: dict[str, Any]) -> Reply:
    """Codex takes new arguments only beside an `allow`. In Claude Code that would skip the user's prompt."""
    allow = {"permissionDecision": "allow"} if event.host == CODEX else {}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **allow, "updatedInput": arguments}}


def block(reason: str) -> Reply:
    """Drops a prompt, or ends the turn after a batch."""
    return {"decision": "block", "reason": reason}


def withhold(event: Event, notice: str, for_user: str) -> Reply:
    """Claude Code takes a replacement only in the tool's own shape, and none for an error."""
    reply: Reply = {"systemMessage": for_user}
    if event.host == CODEX:
        return reply | block(notice)
    if event.failed:
        return reply
    output: Any
    if event.is_mcp:
        output = notice
    elif dig(event.tool_response, ("stdout",)) is not None:
        output = {"stdout": notice, "stderr": "", "interrupted": False}
    elif event.tool_name == "Read":
        lines = {"numLines": 1, "startLine": 1, "totalLines": 1}
        output = {"type": "text", "file": {"filePath": "", "content": notice, **lines}}
    else:
        output = _blanked(event.tool_response, notice)
    return reply | {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}}


def _blanked(value: Any, notice: str) -> Any:
    if type(value) is dict:
        return {key: item if key in _SHAPE_KEYS else _blanked(item, notice) for key, item in value.items()}
    if type(value) is list:
        return [_blanked(item, notice) for item in value[:1]]
    return notice if type(value) is str else value
