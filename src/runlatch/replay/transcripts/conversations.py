"""Reads runs that were saved as the model API saw them: a list of messages, a request, or a response."""

from collections.abc import Iterable, Iterator
from typing import Any

from runlatch.replay.transcripts.events import Malformed, Recording, Transcript, recorded_name, recorded_time
from runlatch.replay.transcripts.messages import is_message, listed, read_message, read_system, read_tools
from runlatch.replay.transcripts.records import OnFault, Record, reporting

UNKNOWN_FORMAT = (
    "this is no transcript of a known format "
    "(OpenAI chat or Responses, Anthropic Messages, Claude Code, Codex, OpenTelemetry or OpenInference)"
)


def _is_run(value: Any) -> bool:
    match value:
        case {"request": dict(request)}:
            return _is_run(request) or "previous_response_id" in request
        case {"messages": []} | {"input": str(), "model": _} | {"choices": [{"message": dict()}, *_]}:
            return True
        case {"messages": [*items]} | {"input": [*items]} | {"output": [*items]} | [*items]:
            return any(map(is_message, items))
    return False


def holds_conversations(value: Any) -> bool:
    return _is_run(value) or (isinstance(value, list) and any(map(_is_run, value)))


def read_conversations(records: Iterable[Record], on_fault: OnFault) -> Iterator[Transcript]:
    """Each value is a run. But an API log repeats a run's history in each request: those make one run."""
    held: Transcript | None = None
    recording, response_id = Recording(), None
    for record, default_id, run in _runs(records):
        with reporting(record.place, on_fault):
            if not _is_run(run):
                raise Malformed(UNKNOWN_FORMAT)
            run = run if isinstance(run, dict) else {"messages": run}
            request, response = (_part(run, key) for key in ("request", "response"))
            continues = response_id is not None and request.get("previous_response_id") == response_id
            recording = recording if continues else Recording()
            response_id = response.get("id")
            _read_exchange(recording, request, response, run, record.place, on_fault)
            own_id = recorded_name(run.get("id"))
            principal = run.get("principal", request.get("user"))
            if held and (continues or ("request" in run and _extends(recording, held))):
                held = recording.transcript(held.id, held.place, held.agent, held.principal)
                continue
            if held:
                yield held
            held = recording.transcript(own_id or default_id, record.place, run.get("agent"), principal)
    if held:
        yield held


def _runs(records: Iterable[Record]) -> Iterator[tuple[Record, str, Any]]:
    for record in records:
        name = record.path.name if record.line == 1 else f"{record.path.name}:{record.line}"
        if isinstance(record.value, list) and not _is_run(record.value):
            for number, run in enumerate(record.value, 1):
                if run is not None:
                    yield record, f"{name}#{number}", run
        else:
            yield record, name, record.value


def _part(run: dict[str, Any], key: str) -> dict[str, Any]:
    part = run.get(key)
    return part if isinstance(part, dict) else run


def _extends(recording: Recording, earlier: Transcript) -> bool:
    def untimed(events: list[Any]) -> list[Any]:
        return [
            (type(e), *(getattr(e, name) for name in e.__struct_fields__ if name != "at")) for e in events
        ]

    count = len(earlier.events)
    return len(recording.events) > count and untimed(recording.events[:count]) == untimed(earlier.events)


def _read_exchange(
    recording: Recording,
    request: dict[str, Any],
    response: dict[str, Any],
    run: dict[str, Any],
    place: str,
    on_fault: OnFault,
) -> None:
    times = (run.get("timestamp"), response.get("created_at"), response.get("created"))
    recording.at = next(filter(None, map(recorded_time, times)), recording.at)
    read_tools(recording, request.get("tools") or request.get("functions"))
    read_system(recording, request.get("system", request.get("instructions")))
    asked = request.get("messages", request.get("input"))
    messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else listed(asked)
    match response:
        case {"choices": [{"message": answer}, *_]} | {"output": list(answer)} | ({"role": _} as answer):
            messages = messages + listed(answer)
    for number, message in enumerate(messages, 1):
        with reporting(f"{place}: message {number}", on_fault):
            read_message(recording, message)


def read_message_lines(records: Iterable[Record], on_fault: OnFault) -> Iterator[Transcript]:
    """One run, saved one message a line."""
    recording, first = Recording(), None
    for record in records:
        first = first or record
        with reporting(record.place, on_fault):
            read_message(recording, record.value)
    if first:
        yield recording.transcript(first.path.name, first.place)
