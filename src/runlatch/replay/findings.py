"""What a replay says about one step of a recorded run."""

import json
from typing import Any

from msgspec import Struct

from runlatch.core.records import Match
from runlatch.core.rulebook import STRENGTH, Decision, Gate, Tool
from runlatch.core.secrets import masked
from runlatch.core.text import printable
from runlatch.replay.transcripts import Call

_VALUE_WIDTH = 60
_ARGUMENTS_WIDTH = 200


class Mention(Struct, frozen=True):
    """A call, as briefly as a person needs to find it. With no `call`, it is text from outside a tool."""

    run: str
    call: str | None = None
    number: int | None = None
    tool: str | None = None
    arguments: str = ""


class Cause(Struct, frozen=True):
    """An earlier step that supplied a value, or fed a rule."""

    source: Mention
    role: str


class Hit(Struct, frozen=True):
    """A rule that matched. `match.shadow` is as the user's configuration has it."""

    match: Match
    facts: str
    chain: tuple[Cause, ...]
    earlier: int = 0  # how many more calls fed the rule than the chain shows


class Finding(Struct, frozen=True):
    """What one gate would have decided."""

    run: str
    place: str
    gate: Gate
    call: Call | None = None
    mention: Mention | None = None  # only where a rule matched a call
    hits: tuple[Hit, ...] = ()

    @property
    def decision(self) -> Decision:
        return _strongest([hit for hit in self.hits if not hit.match.shadow])

    @property
    def stops(self) -> bool:
        return self.decision in ("require_approval", "block")

    def verdict(self) -> dict[str, Any]:
        """The decision, as `--json` prints it."""
        decision, unenforced = self.decision, _strongest(list(self.hits))
        causes = [hit.match for hit in self.hits if hit.match.decision == decision and not hit.match.shadow]
        fields: dict[str, Any] = {
            "decision": decision,
            "reasonCodes": list(dict.fromkeys(code for match in causes for code in match.reason_codes)),
        }
        if unenforced != decision:
            fields["shadow"] = unenforced
        if self.hits:
            fields["matches"] = [_match_fields(hit) for hit in self.hits]
        return fields

    def line(self) -> dict[str, Any]:
        call = self.call
        where = {"run": self.run, "call": call and call.id, "tool": call and call.tool, "gate": self.gate}
        return where | self.verdict()


def _strongest(hits: list[Hit]) -> Decision:
    decisions = [hit.match.decision for hit in hits]
    return max(decisions, key=STRENGTH.__getitem__) if decisions else "allow"


def _match_fields(hit: Hit) -> dict[str, Any]:
    chain = [
        {"run": cause.source.run, "call": cause.source.call, "tool": cause.source.tool, "role": cause.role}
        for cause in hit.chain
    ]
    match = hit.match
    return {"rule": match.rule, "decision": match.decision, "shadow": match.shadow, "chain": chain}


def mention(run: str, call: Call, tool: Tool | None) -> Mention:
    """Targets come first, since they are what a reader must judge. Secrets are masked."""
    tool = tool or Tool()
    try:
        arguments = masked(call.arguments or {}, tool.secrets)
        names = sorted(arguments, key=lambda name: name not in tool.targets)
        shown = ", ".join(
            f"{name}={_cut(json.dumps(arguments[name], ensure_ascii=False, default=str), width)}"
            for name in names
            for width in [_ARGUMENTS_WIDTH if name in tool.targets or len(names) == 1 else _VALUE_WIDTH]
        )
    except (RecursionError, TypeError, ValueError):
        shown = "…"
    return Mention(run, call.id, call.number, call.tool, printable(_cut(shown, _ARGUMENTS_WIDTH)))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
