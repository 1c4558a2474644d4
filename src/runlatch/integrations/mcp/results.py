"""What the gate reads in a server's reply, and what it sends in place of one."""

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any, NamedTuple

from runlatch.core.operations import Report
from runlatch.core.values import decoder, dig, encode, texts
from runlatch.engine.protocol import Verdict
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.wire import Message

DECISION_KEY = "runlatch/decision"

# The protocol has a server send these in place of running the tool.
_BEFORE_THE_TOOL = (
    wire.PARSE_ERROR,
    wire.INVALID_REQUEST,
    wire.METHOD_NOT_FOUND,
    wire.INVALID_PARAMS,
    wire.HEADER_MISMATCH,
    wire.MISSING_CAPABILITY,
    wire.UNSUPPORTED_VERSION,
    wire.URL_ELICITATION_REQUIRED,
)
# The TypeScript SDK also says "invalid params" when the tool has run and its result fits no schema.
_AFTER_THE_TOOL = re.compile(r"(?i)output|result|structured")

_decode = decoder(object).decode


class Ending(NamedTuple):
    """How a try ended, in the words of `Run.settle`."""

    report: Report
    output: Any
    error_types: tuple[str, ...] = ()


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def texts_in(blocks: Any) -> Iterator[str]:
    """The text in content blocks, resource contents or prompt messages."""
    for block in _listed(blocks):
        if type(block) is not dict:
            yield from texts(block)
            continue
        if len(block) == 2 and "type" in block and type(text := block.get("text")) is str:
            yield text
            continue
        for key in ("text", "title", "description") + (("name", "uri") if "type" in block else ()):
            yield from texts(block.get(key))
        if type(block.get("blob")) is str:
            try:
                yield b64decode(block["blob"]).decode()
            except ValueError:  # not text
                continue
        yield from texts_in(block.get("resource") or block.get("content"))


def _parsed(text: str) -> Any:
    try:
        return _decode(text) if text.lstrip()[:1] in ("{", "[") else text
    except (ValueError, ArithmeticError, RecursionError):
        return text


def output_of(result: Any) -> Any:
    """`structuredContent`, or else the text, read as JSON where it is JSON.

    A model may be shown either, so text that says more than the structure goes beside it, as `_text`.
    """
    if type(result) is not dict:
        return result
    parts, structured = list(texts_in(result.get("content"))), result.get("structuredContent")
    if structured is None:
        return _parsed(parts[0]) if len(parts) == 1 else "\n".join(parts)
    if len(parts) == 1 and _parsed(parts[0]) == structured:  # as the official SDKs send it
        return structured
    fields = structured if type(structured) is dict else {"result": structured}
    values = [structured, *fields.values()]
    items = next((value for value in values if type(value) is list and len(value) == len(parts)), None)
    more = [
        part
        for number, part in enumerate(parts)
        if not _repeats(part, values if items is None else [items[number], *values])
    ]
    if not more:
        return structured
    return {**fields, "_text": "\n".join([*texts(fields.get("_text")), *more])}


def _repeats(text: str, values: list[Any]) -> bool:
    return text in values or _parsed(text) in values or (len(text) < 40 and text in texts(values[:3]))


def text_read(method: str, result: Any) -> str:
    """What a model may be shown of a resource or a prompt."""
    return "\n".join([*texts_in(dig(result, (wire.READS[method],))), *texts_in(result)])


def ending_of(reply: Message, tool: str) -> Ending:
    if "error" in reply:
        code, output = dig(reply, ("error", "code")), reply["error"]
        is_late = code == wire.INVALID_PARAMS and _AFTER_THE_TOOL.search(str(dig(output, ("message",))))
        return Ending(
            "not_executed" if code in _BEFORE_THE_TOOL and not is_late else "error", output, (str(code),)
        )
    if tool in wire.READS:
        return Ending("success", _parsed(text_read(tool, reply["result"])))
    output = output_of(reply["result"])
    if not dig(reply, ("result", "isError")):
        return Ending("success", output)
    codes = (dig(output, path) for path in (("code",), ("error", "code")))
    return Ending("error", output, ("isError", *(str(code) for code in codes if wire.is_id(code))))


def _tool_reply(request: Message, text: str, **more: Any) -> Message:
    return _complete(request, {"content": [{"type": "text", "text": text}], **more})


def _complete(request: Message, result: Message) -> Message:
    return wire.reply(
        request["id"], result | ({"resultType": "complete"} if wire.is_stateless(request) else {})
    )


def rebuilt(request: Message, output: Any) -> Message:
    """A reply from a held output alone, where the process that held the server's own has gone."""
    text = output if type(output) is str else encode(output).decode()
    if request["method"] == "resources/read":
        return _complete(request, {"contents": [{"uri": request["params"]["uri"], "text": text}]})
    if request["method"] == "prompts/get":
        return _complete(request, {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]})
    if type(output) is not dict:
        return _tool_reply(request, text)
    structured = {key: value for key, value in output.items() if key != "_text"}
    text = output.get("_text") or encode(structured).decode()
    return _tool_reply(request, text, structuredContent=structured)


def refusal(request: Message, text: str, verdict: Verdict | None = None, withheld: bool = False) -> Message:
    """A tool error, which the model reads. A request that expects no tool result gets a protocol error."""
    facts: dict[str, Any] = {}
    if verdict is not None:
        facts = {"decision": verdict.decision, "reasonCodes": verdict.reason_codes, "withheld": withheld}
        known = {"request": verdict.request, "operation": verdict.operation, "receipt": verdict.receipt}
        facts = {DECISION_KEY: facts | {key: value for key, value in known.items() if value}}
    if request["method"] == "tasks/result" or (
        request["method"] == "tools/call" and request["params"].get("task") is None
    ):
        return _tool_reply(request, text, isError=True, _meta=facts)
    error = wire.error_reply(request["id"], wire.INTERNAL_ERROR, text)
    error["error"]["data"] = facts
    return error
