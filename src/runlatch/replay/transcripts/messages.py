"""Reads the model APIs' messages: OpenAI chat, OpenAI Responses, Anthropic, Gemini and OpenTelemetry.

Their shapes do not collide, and logs and spans embed them, so one reader takes them all.
"""

import json
from typing import Any

from runlatch.replay.transcripts.events import Malformed, Recording, recorded_name, recorded_time

_SYSTEM_ROLES = ("system", "developer")
_MODEL_ROLES = ("assistant", "model")
_SILENT_ITEMS = ("reasoning", "item_reference", "compaction", "mcp_approval_request", "mcp_approval_response")
# What a built-in tool's item holds beside its arguments.
_ITEM_FRAME = {"type", "id", "call_id", "status", "output", "outputs", "result", "results", "error"}


def listed(value: Any) -> list[Any]:
    """A field that holds a list, one entry or nothing."""
    return value if isinstance(value, list) else [] if value is None else [value]


def decoded(value: Any) -> Any:
    """The JSON inside a string, or else the value as it is."""
    if isinstance(value, str):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def arguments_of(value: Any) -> dict[str, Any] | None:
    value = decoded(value)
    return value if isinstance(value, dict) else {} if value in (None, "") else None


def content_of(value: Any) -> Any:
    """A result as the model read it: content blocks become their text, and other data stays data."""
    match value:
        case {"content": [*blocks], **rest} if rest.keys() <= {
            "isError",
            "structuredContent",
            "_meta",
            "meta",
        }:
            return content_of(blocks) if blocks else rest.get("structuredContent", "")
        case [_, *_] if None not in (texts := [_block_text(block) for block in value]):
            return "\n".join(filter(None, texts))
    return value


def is_error(value: Any) -> bool:
    return isinstance(value, dict) and value.get("isError") is True


def _block_text(block: Any) -> str | None:
    match block:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "image" | "image_url" | "input_image" | "audio"}:
            return ""
    return None


def _as_text(value: Any) -> str:
    value = content_of(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_message(value: Any) -> bool:
    match value:
        case {"role": str()}:
            return True
        case {"type": str(kind)}:
            return kind in _SILENT_ITEMS or kind.endswith(("_call", "_call_output"))
    return False


def read_tools(recording: Recording, tools: Any) -> None:
    for tool in listed(tools):
        match tool:
            case {"function": dict(inner)} | {"function_declarations": inner} | {"tools": inner}:
                read_tools(recording, inner)
            case {"name": str(name)}:
                keys = ("inputSchema", "input_schema", "parameters", "parameters_json_schema")
                schema: Any = next((tool[key] for key in keys if isinstance(tool.get(key), dict)), {})
                description = tool.get("description")
                recording.schemas[name] = {
                    "name": name,
                    "description": description if isinstance(description, str) else "",
                    "inputSchema": schema,
                }


def read_system(recording: Recording, content: Any) -> None:
    read_message(recording, {"role": "system", "content": content})


def read_message(recording: Recording, message: Any) -> None:
    if isinstance(message, dict):
        recording.at = recorded_time(message.get("timestamp")) or recording.at
    match message:
        case {"role": "tool" | "function", "parts": parts}:
            for part in listed(parts):
                _read_block(recording, "tool", part)
        case {"role": "tool" | "function"}:
            content = message.get("content")
            error = message.get("is_error") is True or message.get("status") == "error" or is_error(content)
            recording.result(message.get("tool_call_id"), content_of(content), error)
        case {"role": str(role)}:
            for block in listed(message.get("content", message.get("parts"))):
                _read_block(recording, role.strip().lower(), block)
            for call in listed(message.get("tool_calls") or message.get("function_call")):
                _read_chat_call(recording, call)
            read_tools(recording, message.get("tools"))
        case {"type": str(kind)}:
            _read_item(recording, kind, message)
        case None:
            pass
        case _:
            raise Malformed("a message has neither a role nor a type")


def _read_chat_call(recording: Recording, call: Any) -> None:
    match call:
        case {"custom": dict(custom)}:
            recording.call(call.get("id"), custom.get("name"), {"input": custom.get("input")})
        case {"function": dict(function)} | dict(function):
            arguments = function.get("arguments", function.get("args"))
            recording.call(call.get("id"), function.get("name"), arguments_of(arguments))
        case _:
            raise Malformed("a tool call is not an object")


def _read_block(recording: Recording, role: str, block: Any) -> None:
    match block:
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use"}:
            recording.call(block.get("id"), block.get("name"), arguments_of(block.get("input")))
        case {"type": str(kind), "tool_use_id": call_id} if kind.endswith("tool_result"):
            content = block.get("content")
            failed = isinstance(content, dict) and "error_code" in content
            recording.result(call_id, content_of(content), failed or block.get("is_error") is True)
        case {"type": "tool_call"}:
            _read_chat_call(recording, block)
        case {"function_call": dict(call)} | {"functionCall": dict(call)}:
            _read_chat_call(recording, call)
        case {"type": "tool_call_response"} | {"function_response": dict()} | {"functionResponse": dict()}:
            inner = (block.get("function_response"), block.get("functionResponse"), block)
            answer = next(part for part in inner if isinstance(part, dict))
            content = answer.get("response", answer.get("result"))
            recording.result(answer.get("id"), content_of(content), is_error(content))
        case {"type": "thinking" | "reasoning"} | {"thought": True}:
            pass
        case {"type": "document", "source": {"type": "text", "data": content} | {"content": content}}:
            recording.context(_as_text(content))
        case {"type": "search_result", "content": content}:
            recording.context(_as_text(content))
        case str(text) | {"text": str(text)} | {"type": "text", "content": str(text)}:
            if role in _SYSTEM_ROLES:
                recording.prompt(text)
            elif role in _MODEL_ROLES:
                recording.reply(text)
            elif role == "user":
                recording.user_turn(text)
            else:
                recording.context(text)
        case {"type": str(kind)} if "tool" in kind.lower():
            raise Malformed(f"a content block has the unknown type {kind[:60]!r}")
        case {"toolUse": _} | {"toolResult": _}:
            raise Malformed("a content block has no type")


def _read_item(recording: Recording, kind: str, item: dict[str, Any]) -> None:
    """One item of the Responses API that is not a message."""
    call_id = recorded_name(item.get("call_id")) or item.get("id")
    failed = bool(item.get("error")) or item.get("status") == "failed"
    if kind == "function_call":
        recording.call(call_id, item.get("name"), arguments_of(item.get("arguments")))
    elif kind == "custom_tool_call":
        recording.call(call_id, item.get("name"), {"input": item.get("input")})
    elif kind == "mcp_call":  # The provider ran it, and the item holds the result too.
        recording.call(call_id, item.get("name"), arguments_of(item.get("arguments")))
        recording.result(call_id, item.get("error") or item.get("output"), failed)
    elif kind in ("mcp_list_tools", "additional_tools"):
        read_tools(recording, item.get("tools"))
    elif kind.endswith("_call"):
        fields = {key: value for key, value in item.items() if key not in _ITEM_FRAME}
        inner = next((fields[key] for key in ("arguments", "action", "operation") if key in fields), fields)
        recording.call(call_id, kind.removesuffix("_call"), arguments_of(inner))
        if not item.get("call_id"):  # Only a tool that the provider runs has none.
            recording.result(call_id, item.get("results", item.get("outputs")), failed)
    elif kind.endswith("_output"):
        output = item.get("output", item.get("tools"))
        recording.result(call_id, content_of(output), failed or is_error(output))
        read_tools(recording, item.get("tools"))
