"""Builds runs from OpenTelemetry GenAI and OpenInference spans.

A run is a conversation where the spans name one, and otherwise a trace. Tool spans say which calls
ran. Model spans supply the prompts, and the calls of tools that have no span.
"""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runlatch.replay.transcripts.conversations import UNKNOWN_FORMAT
from runlatch.replay.transcripts.events import (
    Call,
    Context,
    Malformed,
    Prompt,
    Recording,
    Reply,
    Result,
    Transcript,
    recorded_name,
    recorded_time,
)
from runlatch.replay.transcripts.messages import (
    arguments_of,
    content_of,
    decoded,
    is_error,
    listed,
    read_message,
    read_system,
    read_tools,
)
from runlatch.replay.transcripts.records import OnFault, Record, read_records, reporting
from runlatch.replay.transcripts.spans import Span, find_spans

_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.args",
    "gcp.vertex.agent.tool_call_args",
    "input.value",
    "input",
)
_RESULT = (
    "gen_ai.tool.call.result",
    "gcp.vertex.agent.tool_response",
    "gen_ai.output",
    "output.value",
    "output",
)
_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id")
_MAX_REPR = 100_000


def read_traces(path: Path, records: Iterable[Record], on_fault: OnFault) -> Iterator[Transcript]:
    """Spans come in any order. A first pass finds where each run ends, so that it is held no longer."""
    conversations: dict[str | None, str] = {}
    last_lines: dict[str | None, int] = {}
    for record in read_records(path, lambda _: None):
        with reporting(record.place, lambda _: None):
            for span in find_spans(record.value):
                last_lines[span.trace] = record.line
                if name := recorded_name(span.get("gen_ai.conversation.id", "session.id")):
                    conversations.setdefault(span.trace, name)
    for trace, name in conversations.items():
        last_lines[name] = max(last_lines.pop(trace), last_lines.get(name, 0))

    unfinished: dict[str | None, tuple[str, list[Span]]] = {}
    for record in records:
        touched = {}
        with reporting(record.place, on_fault):
            for span in find_spans(record.value):
                run = conversations.get(span.trace, span.trace)
                touched[run] = unfinished.setdefault(run, (record.place, []))
                touched[run][1].append(span)
            if not touched:
                raise Malformed(UNKNOWN_FORMAT)
        for run in sorted(touched, key=lambda run: touched[run][1][0].start):
            if last_lines.get(run, 0) <= record.line:
                place, spans = unfinished.pop(run)
                with reporting(place, on_fault):
                    yield from _Run(spans).read(run or path.name, place, on_fault)


def _is_tool(span: Span) -> bool:
    return bool(
        span.get("gen_ai.operation.name") == "execute_tool" or span.get("openinference.span.kind") == "TOOL"
    )


def _tool_name(span: Span) -> str | None:
    name = recorded_name(span.get("gen_ai.tool.name", "tool.name")) or span.name
    return name and name.removeprefix("execute_tool ")


def _tool_arguments(value: Any) -> dict[str, Any]:
    """The tool ran, so whatever it was given stands: JSON, a Python repr, or one bare value."""
    if (arguments := arguments_of(value)) is not None:
        return arguments
    if isinstance(value, str) and value.startswith("{'") and len(value) < _MAX_REPR:
        try:
            if isinstance(literal := ast.literal_eval(value), dict):
                return {str(key): inner for key, inner in literal.items()}
        except (ValueError, SyntaxError, TypeError, MemoryError):
            pass
    return {"input": decoded(value)}


def _rows(fields: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """A list that the conventions spell as PREFIX.0.KEY, PREFIX.1.KEY, or that a dump has nested again."""
    if isinstance(nested := fields.get(prefix), list):
        return [_dotted(row) for row in nested if isinstance(row, dict)]
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for key, value in fields.items():
        if key.startswith(f"{prefix}."):
            index, _, rest = key[len(prefix) + 1 :].partition(".")
            rows.setdefault((len(index), index), {})[rest] = value
    return [rows[index] for index in sorted(rows)]


def _dotted(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        unfolds = isinstance(value, dict) and key not in ("arguments", "json_schema")
        flat |= _dotted(value, f"{prefix}{key}.") if unfolds else {prefix + key: value}
    return flat


def _openinference_message(row: dict[str, Any]) -> dict[str, Any]:
    parts = [part.get("message_content.text") for part in _rows(row, "message.contents")]
    return {
        "role": row.get("message.role", "unknown"),
        "content": row.get("message.content") or "\n".join(part for part in parts if isinstance(part, str)),
        "tool_call_id": row.get("message.tool_call_id"),
        "tool_calls": [
            {
                "id": call.get("tool_call.id"),
                "name": call.get("tool_call.function.name"),
                "arguments": call.get("tool_call.function.arguments"),
            }
            for call in _rows(row, "message.tool_calls")
        ],
    }


def _exchange(span: Span) -> Recording:
    """What a span says that the model was given and answered."""
    said = Recording()
    read_system(said, decoded(span.get("gen_ai.system_instructions")))
    read_tools(said, decoded(span.get("gen_ai.tool.definitions")))
    read_tools(said, [decoded(row.get("tool.json_schema")) for row in _rows(span.attributes, "llm.tools")])
    messages = listed(decoded(span.get("gen_ai.input.messages")))
    messages = messages + listed(decoded(span.get("gen_ai.output.messages")))
    for prefix in ("llm.input_messages", "llm.output_messages") if not messages else ():
        messages += map(_openinference_message, _rows(span.attributes, prefix))
    match decoded(span.get("gcp.vertex.agent.llm_request")):
        case {"config": dict(config), "contents": contents}:
            read_system(said, config.get("system_instruction"))
            read_tools(said, config.get("tools"))
            messages = messages or listed(contents)
    for message in messages:
        read_message(said, message)
    for row in _rows(span.attributes, "retrieval.documents"):
        said.context(str(row.get("document.content", "")))
    return said


class _Run:
    def __init__(self, spans: list[Span]) -> None:
        # An exporter that retries sends a span twice.
        self.spans = list({(span.trace, span.id or id(span)): span for span in spans}.values())
        # ADK adds a span that merges the results of parallel calls.
        self.tools = [s for s in self.spans if _is_tool(s) and _tool_name(s) != "(merged tools)"]
        self.traced = set(map(_tool_name, self.tools))
        self.recording = Recording()
        self.seen: set[tuple[Any, ...]] = set()
        self.acted: set[str | None] = set()  # the traces in which a tool has run
        self.proposed: dict[str, dict[str, Any] | None] = {}

    def read(self, run_id: str, place: str, on_fault: OnFault) -> Iterator[Transcript]:
        steps = [(span.start, 1, n, span) for n, span in enumerate(self.spans) if not _is_tool(span)]
        steps += [(span.start, 2, n, span) for n, span in enumerate(self.tools)]
        # A result comes before whatever starts at the same instant, except its own call.
        steps += [(s.end, 0 if s.end > s.start else 2, n, s) for n, s in enumerate(self.tools)]
        calls: dict[int, Call] = {}
        for seconds, _, number, span in sorted(steps, key=lambda step: step[:3]):
            self.recording.at = recorded_time(seconds)
            if not _is_tool(span):
                with reporting(f"{place}: span {span.id}", on_fault):
                    self._hear(span)
            elif number not in calls:
                calls[number] = self._call(span)
            else:
                result = span.get(*_RESULT)
                data = decoded(result)
                content = result if content_of(data) is data else content_of(data)
                self.recording.answer(calls[number], content, span.failed or is_error(data))
        if self.tools and not self.proposed and all(s.get(*_ARGUMENTS, *_RESULT) is None for s in self.tools):
            on_fault(f"{place}: the tool spans hold no arguments or results. Record with content capture on.")
        if self.recording.events:
            agent, user = self._first("gen_ai.agent.name", "agent.name"), self._first("user.id", "enduser.id")
            yield self.recording.transcript(run_id, place, agent, user)

    def _first(self, *keys: str) -> Any:
        spans = sorted(self.spans, key=lambda span: span.start)
        return next(filter(None, (span.get(*keys) for span in spans)), None)

    def _call(self, span: Span) -> Call:
        self.acted.add(span.trace)
        call_id, name, given = recorded_name(span.get(*_CALL_ID)), _tool_name(span), span.get(*_ARGUMENTS)
        if name and name not in self.recording.schemas:
            description = span.get("gen_ai.tool.description", "tool.description")
            if description:
                read_tools(self.recording, {"name": name, "description": description})
        arguments = _tool_arguments(self.proposed.get(call_id or "") if given is None else given)
        return self.recording.call(call_id or span.id, name, arguments)

    def _hear(self, span: Span) -> None:
        """Adds what is new in a model span, each of which repeats the history before it."""
        said, recording = _exchange(span), self.recording
        recording.schemas |= said.schemas
        calls: dict[int, Call] = {}
        for event in said.events:
            key: tuple[Any, ...]
            if isinstance(event, Call | Result):
                call = (
                    calls.setdefault(event.number, event) if isinstance(event, Call) else calls[event.number]
                )
                self.proposed[call.id] = call.arguments
                if call.tool in self.traced:
                    continue
                key = (type(event), call.id, call.tool, repr(call.arguments))
            else:
                key = (type(event), event.text)
            if key in self.seen:
                continue
            self.seen.add(key)
            match event:
                case Call():
                    recording.call(event.id, event.tool, event.arguments)
                case Result():
                    recording.result(event.id, event.content, event.error)
                case Reply():
                    recording.reply(event.text)
                # Once a tool has run, a new prompt in the same trace is one agent's word to another.
                case Prompt() if span.trace not in self.acted:
                    recording.prompt(event.text)
                case Prompt() | Context():
                    recording.context(event.text)
