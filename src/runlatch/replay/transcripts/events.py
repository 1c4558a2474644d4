"""What happened in a recorded run. `at` is the recorded time in milliseconds, where there is one."""

import re
from collections import deque
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct


class Prompt(Struct, frozen=True):
    """What the user or the system prompt said. It is trusted."""

    text: str
    at: int | None = None


class Context(Struct, frozen=True):
    """Text that reached the model from neither the user nor a recorded call. It is not trusted."""

    text: str
    at: int | None = None


class Reply(Struct, frozen=True):
    """What the model said."""

    text: str
    at: int | None = None


class Call(Struct, frozen=True):
    """A tool call. A recorded `id` can repeat within a run; `number` counts from 1 and cannot."""

    number: int
    id: str
    tool: str
    arguments: dict[str, Any] | None  # None where the model wrote something other than a JSON object
    at: int | None = None


class Result(Struct, frozen=True):
    """The answer to the call with the same `number`. A call may have none."""

    number: int
    id: str
    content: Any
    error: bool = False
    at: int | None = None


Event = Prompt | Context | Reply | Call | Result


class Transcript(Struct, frozen=True, kw_only=True):
    """One recorded run, with its events in the order in which the model saw them."""

    id: str
    place: str  # FILE:LINE
    events: list[Event]
    schemas: list[dict[str, Any]]  # as MCP lists tools: name, description, inputSchema
    agent: str | None = None
    principal: str | None = None


class Malformed(Exception):
    """A record is not what its format promises. Whoever catches this knows the place."""


# Hosts put these in the user's turn, though the user did not write them.
_HOST_TAGS = (
    "system-reminder|local-command-[a-z]+|bash-stdout|bash-stderr|task-notification|teammate-message"
    "|ide_[a-z_]+|user-prompt-submit-hook|environment_context|user_instructions|user_shell_command"
    "|subagent_notification|turn_aborted|skill|tool_response|tool_result|function_results"
)
_HOST_OPENS = re.compile(rf"<(?:{_HOST_TAGS})[\s>]|^# AGENTS\.md instructions")
_HOST_CLOSES = re.compile(rf"</(?:{_HOST_TAGS})>")
_YEAR_3000 = 32_503_680_000


def recorded_seconds(value: object) -> float | None:
    """From ISO 8601, or from a count of seconds, milli-, micro- or nanoseconds since 1970."""
    if isinstance(value, str):
        try:
            return recorded_seconds(float(value))
        except ValueError:
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                return None
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            return seconds if 0 < seconds < _YEAR_3000 else None
    if isinstance(value, int | float) and value > 0:
        return next((value / unit for unit in (1, 10**3, 10**6, 10**9) if value < _YEAR_3000 * unit), None)
    return None


def recorded_time(value: object) -> int | None:
    seconds = recorded_seconds(value)
    return None if seconds is None else round(seconds * 1000)


def _whole(text: str) -> str:
    """JSON can hold half of a surrogate pair, which cannot be printed."""
    return text.encode(errors="replace").decode()


def recorded_name(value: object) -> str | None:
    """An id or a name, which recorders write as text or as a number."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _whole(str(value)) if isinstance(value, str | int) and value != "" else None


class Recording:
    """Collects one run's events, and pairs each result with its call."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.schemas: dict[str, dict[str, Any]] = {}
        self.at: int | None = None
        self._calls = 0
        self._turn_starts = 1
        self._unanswered: dict[str | None, deque[Call]] = {}

    def prompt(self, text: str) -> None:
        if text.strip():
            self.events.append(Prompt(text, self.at))

    def context(self, text: str) -> None:
        if text.strip():
            self.events.append(Context(text, self.at))

    def reply(self, text: str) -> None:
        if text.strip():
            self.events.append(Reply(text, self.at))

    def user_turn(self, text: str) -> None:
        """Parts the user's words from the host's. The last closing tag counts: quoted text can hold one."""
        if not (opening := _HOST_OPENS.search(text)):
            return self.prompt(text)
        end = max((tag.end() for tag in _HOST_CLOSES.finditer(text, opening.end())), default=len(text))
        self.prompt(text[: opening.start()])
        self.context(text[opening.start() : end])
        self.prompt(text[end:])

    def call(self, call_id: object, tool: object, arguments: dict[str, Any] | None) -> Call:
        if not isinstance(tool, str) or not tool:
            raise Malformed("a tool call has no name")
        self._calls += 1
        if not (self.events and isinstance(self.events[-1], Call)):
            self._turn_starts = self._calls
        key = recorded_name(call_id)
        call = Call(self._calls, key or f"#{self._calls}", _whole(tool), arguments, self.at)
        waiting = self._unanswered.setdefault(key, deque())
        if waiting and waiting[-1].number < self._turn_starts:
            waiting.clear()  # An id that a later turn reuses now means the later call.
        waiting.append(call)
        self.events.append(call)
        return call

    def result(self, call_id: object, content: Any, error: bool = False) -> None:
        if waiting := self._unanswered.get(recorded_name(call_id)) or self._unanswered.get(None):
            self.answer(waiting.popleft(), content, error)
        elif content is not None:
            self.context(str(content))  # The call is not in the recording, but the model read its result.

    def answer(self, call: Call, content: Any, error: bool = False) -> None:
        self.events.append(Result(call.number, call.id, content, error, self.at))

    def transcript(
        self, run_id: str, place: str, agent: object = None, principal: object = None
    ) -> Transcript:
        return Transcript(
            id=_whole(run_id),
            place=place,
            events=self.events,
            schemas=list(self.schemas.values()),
            agent=recorded_name(agent),
            principal=recorded_name(principal),
        )
