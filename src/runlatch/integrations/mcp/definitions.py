"""Keeps a changed tool definition from the model until a reviewer has approved it."""

from typing import Any

import msgspec

from runlatch.core.text import printable
from runlatch.core.values import dig
from runlatch.engine.pins import Held
from runlatch.engine.protocol import MAX_NAME, Check, Engine, RunRef
from runlatch.integrations.mcp.identity import Settings
from runlatch.integrations.mcp.upstream import note
from runlatch.integrations.mcp.wire import Message
from runlatch.sdk.refusals import for_person, refused


class Definitions:
    """One connection's view of its server's tools."""

    def __init__(self, engine: Engine, run: RunRef, settings: Settings) -> None:
        self._engine, self._run, self._settings = engine, run, settings
        self._held: dict[str, Message] = {}
        self._arguments: dict[str, Any] = {}

    def screen(self, result: Message) -> Message:
        """A page of `tools/list`, with each held tool as it was pinned, or else left out."""
        tools: dict[str, Message] = {}
        for tool in result["tools"] if type(result.get("tools")) is list else ():
            name = dig(tool, ("name",))
            if type(name) is str and 0 < len(name) <= MAX_NAME and name == printable(name):
                tools.setdefault(name, tool)
        held = self._check(tools, complete=not result.get("nextCursor"))
        for name, tool in tools.items():
            self._arguments[name] = dig(tool, ("inputSchema", "properties"))
        for each in held.values():
            note(for_person(refused(each.verdict), self._settings.config))
        shown = [held[name].pinned if name in held else tool for name, tool in tools.items()]
        result = {**result, "tools": [tool for tool in shown if tool is not None]}
        return {**result, "ttlMs": 0} if held and "ttlMs" in result else result

    def release(self, name: str) -> bool:
        """Whether this tool was held until now. Raises `Refused` while it still is."""
        if (definition := self._held.get(name)) is None:
            return False
        for each in self._check({name: definition}, complete=False).values():
            raise refused(each.verdict)
        return True

    def has_arguments(self, name: str, arguments: set[str]) -> bool:
        known = self._arguments.get(name)
        return type(known) is dict and arguments <= known.keys()

    def _check(self, tools: dict[str, Message], complete: bool) -> dict[str, Held]:
        listing = {"server": self._settings.server, "tools": tools, "complete": complete}
        verdict = self._engine.check(Check(run=self._run, kind="definitions", content=listing))
        if not verdict.passed:
            raise refused(verdict)
        held = {each.tool: each for each in msgspec.convert(verdict.result or [], list[Held])}
        for name, tool in tools.items():
            if name in held:
                self._held[name] = tool
            else:
                self._held.pop(name, None)
        return held
