"""Writes a draft as a commented `runlatch.yaml`. Whatever a server said stays text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from textwrap import shorten, wrap
from typing import Any

import msgspec

from runlatch.core.rulebook import Tool
from runlatch.core.text import printable
from runlatch.drafting.rules import draft_rules

_HEADER = """\
# A draft by `runlatch init`, guessed from names. Review each tool, then run `runlatch check`.
#
#   effect           read, or write
#   trusted          add `trusted: true` where no stranger can put text in the result
#   retry            add `retry: safe` where a repeat does no harm, or a failed write waits for a person
#   labels           sensitive: returns secrets; personal: returns personal data; external: goes outside
#   targets          the arguments that say where the effect lands
#   titles           the arguments that name what the call makes
#   asked_by         the words with which a prompt asks for this action
#   outsider_fields  the fields of the result that a stranger fills in; "*" is all of it
#   shares_links     the result holds colleagues' messages, whose plain links a read may follow
#
# Once a run has read untrusted text, a call is held unless something else vouches for its targets.
"""
_NO_TARGETS = """\
# Targets that never need a review.
# trusted_targets: ["*@your-company.example", "https://*.your-company.example/**"]
"""
_WIDTH = 110
_BARE = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_RESERVED = re.compile(r"(?i)y|n|yes|no|on|off|true|false|null")


def render(
    tools: Mapping[str, Tool],
    descriptions: Mapping[str, str],
    trusted_targets: Sequence[str] = (),
    budgets: Sequence[Mapping[str, Any]] = (),
) -> str:
    lines = [_HEADER]
    if trusted_targets:
        lines += ["# The targets of the runs that you vouched for. Delete any that you do not know."]
        lines += ["trusted_targets:", *(f"  - {_flow(target)}" for target in trusted_targets), ""]
    else:
        lines.append(_NO_TARGETS)
    lines.append("tools:")
    for name, tool in tools.items():
        lines += _tool(name, tool, descriptions.get(name, ""))
    if budgets:
        lines += ["# Twice the most that a vouched run did, and at least five calls.", "chains:"]
        lines += [*(f"  - {_flow(budget)}" for budget in budgets), ""]
    if rules := draft_rules(tools):
        lines.append("rules:")
        for rule in rules:
            entries = [f"{key}: {_flow(value)}" for key, value in msgspec.to_builtins(rule).items()]
            lines += ["  - " + "\n    ".join(entries), ""]
    return "\n".join(lines)


def _tool(name: str, tool: Tool, description: str) -> Iterator[str]:
    if summary := shorten(description[:400], _WIDTH - 4, placeholder="..."):
        yield f"  # {printable(summary)}"
    yield f"  {_flow(name)}:"
    for key, value in ({"effect": tool.effect} | msgspec.to_builtins(tool)).items():
        if key == "labels" and not all(isinstance(label, str) for label in value):
            yield from ("    labels:", *(f"      - {_flow(label)}" for label in value))
        elif key == "asked_by" or (key == "outsider_fields" and len(value) > 1):
            yield from wrap(
                f"{key}: {_flow(value)}", _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 6
            )
        else:
            yield f"    {key}: {_flow(value)}"
    yield ""


def _flow(value: Any) -> str:
    """One line of YAML."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return _scalar(value) if isinstance(value, str) else str(value)


def _scalar(value: str) -> str:
    if _BARE.fullmatch(value) and not _RESERVED.fullmatch(value):
        return value
    value = value.replace("${", "$${")  # or the loader would read the environment
    if value.isprintable() and ('"' in value or "\\" in value):
        return "'" + value.replace("'", "''") + "'"
    return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
