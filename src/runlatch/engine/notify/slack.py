"""A notification as a Slack message. Users' text goes only into plain-text blocks, and is escaped there."""

from html import escape
from typing import Any

from runlatch.core.text import describe_facts, printable
from runlatch.core.values import decoder, encode

# Slack refuses a section of over 3,000 characters, and escaping makes one character up to five.
MAX_LINE = 600
MAX_RULES = 5

_HELD = {
    "input": "a prompt",
    "tool_call": "a call to {}",
    "tool_result": "a result of {}",
    "step_output": "an output",
    "policy_gate": "a checkpoint",
}
_read_notice = decoder(dict[str, Any]).decode


def slack_body(notice: bytes) -> bytes:
    read = _read_notice(notice)
    data = read["data"]
    headline, *details = _LINES[read["type"].partition(".")[0]](data)
    place = ", ".join(f"{key} {data[key]}" for key in ("tenant", "agent", "run") if data[key])
    blocks: list[Any] = [{"type": "section", "text": _plain(line)} for line in (headline, *details) if line]
    if data["url"]:
        link = f"<{escape(data['url'], quote=False).replace('|', '%7C')}|Open in the console>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    blocks.append({"type": "context", "elements": [_plain(place)]})
    # `text` is what a phone shows. Slack must not fetch a link that it finds there.
    options = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return encode({"text": _plain(headline)["text"], "blocks": blocks, **options})


def _plain(line: str) -> dict[str, Any]:
    line = printable(line)
    clipped = line if len(line) <= MAX_LINE else f"{line[: MAX_LINE - 1]}…"
    return {"type": "plain_text", "text": escape(clipped, quote=False), "emoji": False}


def _request(data: dict[str, Any]) -> list[str]:
    rules = data["rules"]
    return [
        f"Approval needed: {_HELD[data['gate']].format(data['tool'])} by {data['agent']}",
        *(f"{rule['id']}: {rule['reason']}" for rule in rules[:MAX_RULES]),
        f"And {len(rules) - MAX_RULES} more." if len(rules) > MAX_RULES else "",
        describe_facts(data["totals"]),
        f"It expires at {data['expiresAt']}. To see it: runlatch requests {data['request']}",
    ]


def _answer(data: dict[str, Any]) -> list[str]:
    verb = "rejected" if data["status"] == "rejected" else "approved"
    more = f", and up to {data['more']:,} more like it" if data["more"] else ""
    waiting = "It waits for another group." if data["status"] == "pending" else ""
    return [f"{data['reviewer']} {verb} {data['request']}{more}", data["comment"], waiting]


def _incident(data: dict[str, Any]) -> list[str]:
    return [f"Incident: {data['summary']}", f"To see {data['incident']}: runlatch incidents"]


_LINES = {"request": _request, "answer": _answer, "incident": _incident}
