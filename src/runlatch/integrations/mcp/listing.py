"""Asks a server for its tools, for `init` and `check`."""

import time
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec

from runlatch.core.errors import InputError
from runlatch.core.values import dig, encode
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.upstream import Process
from runlatch.integrations.mcp.wire import Message

MAX_PAGES = 1000


class _NoList(Exception):
    pass


class _Conversation:
    def __init__(self, command: Sequence[str], stderr: IO[bytes], timeout: float) -> None:
        self._heard: SimpleQueue[Message | _NoList] = SimpleQueue()
        self._timeout, self._until, self._id = timeout, time.monotonic() + timeout, 0
        self._server = Process(command, self, stderr)

    def on_message(self, message: Message, key: str | None) -> None:
        self._heard.put(message)

    def on_failure(self, key: str, reason: str, *, arrived: bool) -> None:
        if arrived:  # otherwise the server's exit follows, which says more
            self._heard.put(_NoList(reason))

    def on_end(self, reason: str) -> None:
        self._heard.put(_NoList(reason))

    def tell(self, **fields: Any) -> None:
        self._server.send({"jsonrpc": "2.0", **fields}, {})

    def ask(self, method: str, params: Message) -> Message:
        self._id += 1
        self.tell(id=self._id, method=method, params=params)
        while (left := self._until - time.monotonic()) > 0:
            try:
                heard = self._heard.get(timeout=left)
            except Empty:
                break
            if isinstance(heard, _NoList):
                raise heard
            if heard.get("method") == "ping":
                self.tell(id=heard.get("id"), result={})
            elif wire.is_request(heard):
                self.tell(**wire.error_reply(heard["id"], wire.METHOD_NOT_FOUND, "Method not found"))
            elif heard.get("id") == self._id:
                return heard
        raise _NoList(f"It did not answer {method} within {self._timeout:g} seconds.")

    def close(self) -> None:
        self._server.close(1)


def _tools(server: _Conversation) -> list[Any]:
    client = {"name": "runlatch", "version": version("runlatch")}
    params: Message = {}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    if "result" in server.ask("initialize", hello):
        server.tell(method="notifications/initialized")
    else:
        params["_meta"] = {wire.VERSION_KEY: "2026-07-28", wire.CAPABILITIES_KEY: {}}
    tools = []
    for _ in range(MAX_PAGES):
        answer = server.ask("tools/list", params)
        if "error" in answer:
            raise _NoList(f"It refused tools/list: {str(dig(answer, ('error', 'message')))[:200]}")
        page = dig(answer, ("result", "tools"))
        if type(page) is not list or any(type(dig(tool, ("name",))) is not str for tool in page):
            raise _NoList("Its answer to tools/list is not a list of named tools.")
        tools += page
        if (cursor := answer["result"].get("nextCursor")) in (None, ""):
            return tools
        params["cursor"] = cursor
    raise _NoList(f"Its list has more than {MAX_PAGES:,} pages.")


def list_tools(command: Sequence[str], timeout: float = 60) -> list[dict[str, Any]]:
    """Starts the stdio server, and returns its tools' definitions. Raises `InputError`."""
    with TemporaryFile() as stderr:
        try:
            with closing(_Conversation(command, stderr, timeout)) as server:
                return msgspec.json.decode(encode(_tools(server)), type=list[dict[str, Any]])
        except _NoList as cause:
            stderr.seek(max(0, stderr.seek(0, 2) - 2000))
            said = [f"  {line}" for line in stderr.read().decode(errors="replace").splitlines()[-5:]]
            raise InputError("\n".join([f"{command[0]} gave no list of tools. {cause}", *said])) from None
