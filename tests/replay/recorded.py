"""Small recordings, built in the shapes that each recorder writes."""

import json

from runlatch.replay.transcripts import Call, Result, read_transcripts


def save(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values), "utf-8")
    return path


def story(transcript):
    """The events as short tuples."""

    def told(event):
        if isinstance(event, Call):
            return ("call", event.id, event.tool, event.arguments)
        if isinstance(event, Result):
            return ("error" if event.error else "result", event.number, event.content)
        return (type(event).__name__.lower(), event.text)

    return [told(event) for event in transcript.events]


def stories(path):
    return [story(transcript) for transcript in read_transcripts(path)]


def user(content):
    return {"role": "user", "content": content}


def asks(*calls):
    """A chat message with parallel calls, each an id, a tool and arguments."""
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {
                "id": call_id,
                "type": "function",
                "function": {
                    "name": tool,
                    "arguments": given if isinstance(given, str) else json.dumps(given),
                },
            }
            for call_id, tool, given in calls
        ],
    }


def answer(call_id, content, **more):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **more}


def chat(run_id, prompt, *steps, **more):
    """A run whose steps are each a tool, its arguments and its result. The calls' ids are c1, c2, ..."""
    messages = [user(prompt)]
    for number, (tool, arguments, result) in enumerate(steps, 1):
        messages += [asks((f"c{number}", tool, arguments)), answer(f"c{number}", result)]
    return {"id": run_id, "messages": messages, **more}


def use(call_id, tool, arguments):
    return {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}


def used(call_id, content, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def claude(second, role, content, **more):
    return {
        "type": role,
        "sessionId": "session",
        "uuid": f"u{second}",
        "timestamp": f"2026-01-01T00:00:{second:02}Z",
        "message": {"role": role, "content": content},
        **more,
    }


def codex(**payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": "response_item", "payload": payload}


def otlp(trace, span_id, start, end, attributes, **more):
    span = {
        "traceId": trace,
        "spanId": span_id,
        "startTimeUnixNano": str(1_767_225_600 * 10**9 + start * 10**4),
        "endTimeUnixNano": str(1_767_225_600 * 10**9 + end * 10**4),
        "attributes": [
            {"key": key, "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)}}
            for key, value in attributes.items()
        ],
        **more,
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def tool_span(call_id, tool, arguments, result):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }


def model_span(*texts):
    messages = [{"role": "user", "parts": [{"type": "text", "content": text}]} for text in texts]
    return {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages}
