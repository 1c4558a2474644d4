"""What the proxy asks the guard, on either transport. It does no I/O towards the client or the server."""

import re
import threading
from collections import Counter
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote

from msgspec import Struct

from runlatch.config.settings import Config
from runlatch.core.errors import InputError, RunlatchError
from runlatch.core.operations import Report
from runlatch.core.values import content_hash, dig
from runlatch.engine.declared import declared_tools
from runlatch.engine.protocol import Check, Read
from runlatch.integrations.hooks.calls import take_over
from runlatch.integrations.mcp import results, wire
from runlatch.integrations.mcp.definitions import Definitions
from runlatch.integrations.mcp.identity import OPERATION_KEY, Runs, Sender, Settings
from runlatch.integrations.mcp.wire import Message
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired, refused
from runlatch.sdk.run import Run
from runlatch.sdk.sequence import Ticket

K = TypeVar("K")
V = TypeVar("V")

MAX_OPEN_CALLS = 1000
MAX_HELD_REPLIES = 16

_NEEDLESS_ESCAPE = re.compile(r"%(?:2[DE]|3\d|[46][1-9A-F]|[57][0-9A]|5F|7E)", re.IGNORECASE)  # RFC 3986, 2.3
_ROUND = ("resultType", "inputRequests", "requestState", "_meta")
_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"


class Call(Struct):
    """An admitted call. It may span several requests: `input_required` rounds, or a task's."""

    run: Run
    ticket: Ticket
    begun: bool = False  # an earlier request has reached the tool
    passed: str | None = None  # a digest of a task's result, which a client may fetch again


class Exchange(Struct, eq=False):
    """A message from the client and, for a request, its way to a reply."""

    message: Message
    sender: Sender
    since: float
    key: str | None  # a request's id, as text
    run: Run | None = None
    call: Call | None = None
    sent: bool = False
    left: bool = False  # the caller cancelled, and gets no reply
    deserted: bool = False  # the caller closed its end, and may never read the reply

    def outgoing(self) -> Message:
        """The message with the admitted arguments, which may have gained an idempotency key."""
        if self.call is None or not self.call.ticket.arguments or self.call.ticket.tool in wire.READS:
            return self.message
        return {**self.message, "params": {**self.message["params"], "arguments": self.call.ticket.arguments}}


class Gate:
    """Refusals and failures leave as `RunlatchError`, and then nothing is to be forwarded."""

    def __init__(self, guard: Guard, settings: Settings, sender: Sender, shared: bool) -> None:
        self._engine, self.runs = guard.engine, Runs(guard, settings, sender, shared)
        self.definitions = Definitions(guard.engine, self.runs.owner, settings)
        self._guard, self._follow, self._is_hooked = guard, settings.follow, settings.hooked
        self._config: Config | None = None
        self._lock = threading.Lock()
        self._rounds: dict[str, list[Call]] = {}
        self._tasks: dict[str, Call] = {}
        self._held_replies: dict[tuple[str, int | None], Message] = {}

    def follow(self) -> None:
        """Takes up an edit to the configuration. Raises while that is at fault."""
        if self._follow is not None:
            self._config = self._follow()

    def admit(self, exchange: Exchange) -> Message | None:
        """Readies a request for the server, or returns a reply in its place."""
        request = exchange.message
        method = request["method"]
        if method == "tasks/result" and self._task_of(request) is None:
            return wire.error_reply(request["id"], wire.INVALID_PARAMS, "This connection has no such task.")
        if method != "tools/call" and method not in wire.READS:
            return None
        meta = wire.meta_of(request)
        run = exchange.run = exchange.run or self.runs.of(meta, exchange.sender)
        if method != "tools/call" and not declared_tools(self._engine, run.reference, method):
            self._require_open(run, method)
            return None
        name, arguments = _as_call(request)
        self._refuse_look_alikes(name, arguments)
        call = self._next_round(run, request) if self._rounds else None
        if call is None and meta and self._is_hooked and self._config is not None:
            taken = take_over(self._guard, self._config, meta, name, arguments)
            call = Call(*taken) if taken else None
        if call is None:
            call = Call(run, run.admit(name, arguments, operation_id=meta.get(OPERATION_KEY)))
        if call.ticket.released:
            return self._release(request, call)
        exchange.call = call
        if meta and type(extensions := dig(meta, (wire.CAPABILITIES_KEY, "extensions"))) is dict:
            extensions.pop(_TASKS_EXTENSION, None)  # so the server replies with a result that can be gated
        return None

    def _require_open(self, run: Run, tool: str) -> None:
        """Raises if the kill switch covers the run or the tool, or if the run has ended."""
        verdict = self._engine.check(Check(run=run.reference, kind="resume", step=tool))
        if not verdict.passed:
            raise refused(verdict)

    def _refuse_look_alikes(self, name: str, arguments: Message) -> None:
        """A server that ignores case could take `Amount` where the gate has judged `amount`."""
        if len(arguments) > 1 and len(set(map(str.casefold, arguments))) < len(arguments):
            counts = Counter(map(str.casefold, arguments))
            alike = {key for key in arguments if counts[key.casefold()] > 1}
            if not self.definitions.has_arguments(name, alike):
                raise InputError("Two arguments have names that differ only in case. Give each one once.")

    def _next_round(self, run: Run, request: Message) -> Call | None:
        """The admitted call that this request answers a question of. Each question is answered once."""
        params = request["params"]
        if (state := params.get("requestState")) is None and params.get("inputResponses") is None:
            return None
        key = _round_key(run, request, state)
        with self._lock:
            if not (calls := self._rounds.get(key)):
                return None
            call = calls.pop()
            if not calls:
                del self._rounds[key]
        try:
            self._require_open(call.run, call.ticket.tool)
        except RunlatchError:
            self._park(key, call)
            raise
        return call

    def _park(self, key: str, call: Call) -> None:
        call.begun = True
        with self._lock:
            self._rounds.setdefault(key, []).append(call)
            oldest = trim(self._rounds, MAX_OPEN_CALLS)
        for each in oldest or ():
            report(each, "unknown")

    def _task_of(self, request: Message) -> Call | None:
        return self._tasks.get(str(dig(request, ("params", "taskId"))))

    def _release(self, request: Message, call: Call) -> Message:
        call.run.settle(call.ticket, call.ticket.result)
        if (result := self._held_replies.pop((call.run.id, call.ticket.number), None)) is not None:
            return wire.reply(request["id"], result)
        return results.rebuilt(request, call.ticket.result)

    def conclude(self, exchange: Exchange, reply: Message) -> Message:
        """The server's reply, as the client may see it."""
        request, result = exchange.message, reply.get("result")
        method = request["method"]
        if exchange.call is not None:
            return self._conclude_call(exchange.run or exchange.call.run, exchange.call, request, reply)
        if method == "tasks/result":
            if (call := self._task_of(request)) is None:
                raise InputError("This connection no longer knows the task.")
            if call.passed != (digest := content_hash((result, reply.get("error")))):
                self._settle(call, reply)
                call.passed = digest
        elif method == "tools/list" and type(result) is dict:
            return {**reply, "result": self.definitions.screen(result)}
        elif exchange.run is not None and (text := results.text_read(method, result)):
            exchange.run.observe(text, source=method)
        return reply

    def _conclude_call(self, run: Run, call: Call, request: Message, reply: Message) -> Message:
        params, result = request["params"], reply.get("result")
        kind = dig(result, ("resultType",))
        if kind == "input_required" and wire.is_stateless(request):
            assert result is not None
            self._park(_round_key(run, request, result.get("requestState")), call)
            return {**reply, "result": {key: result[key] for key in _ROUND if key in result}}
        if params.get("task") is not None and type(task := dig(result, ("task", "taskId"))) is str:
            assert result is not None
            call.begun = True
            with self._lock:
                self._tasks[task] = call
                oldest = trim(self._tasks, MAX_OPEN_CALLS)
            if oldest is not None and oldest.passed is None:
                report(oldest, "unknown")
            return {**reply, "result": {key: result[key] for key in ("task", "_meta") if key in result}}
        if kind not in (None, "complete"):
            report(call, "unknown")
            raise InputError("The server's result is of a type that cannot be checked, so it is withheld.")
        self._settle(call, reply)
        return reply

    def _settle(self, call: Call, reply: Message) -> None:
        ending = results.ending_of(reply, call.ticket.tool)
        outcome = "error" if call.begun and ending.report == "not_executed" else ending.report
        try:
            call.run.settle(call.ticket, ending.output, report=outcome, error_types=ending.error_types)
        except ApprovalRequired:
            with self._lock:  # the store keeps only what the gate read, which has no images
                self._held_replies[call.run.id, call.ticket.number] = reply["result"]
                trim(self._held_replies, MAX_HELD_REPLIES)
            raise

    def is_pending(self, run: Run, request: str) -> bool:
        try:
            return self._engine.read(Read(run=run.reference, request=request)).request == "pending"
        except RunlatchError:
            return True

    def close(self) -> None:
        """Nobody will hear the end of the calls that are between requests."""
        with self._lock:
            calls = [call for calls in self._rounds.values() for call in calls]
            calls += [call for call in self._tasks.values() if call.passed is None]
            self._rounds.clear()
            self._tasks.clear()
        for call in calls:
            report(call, "unknown")


def report(call: Call, outcome: Report, output: Any = None) -> None:
    """Settles a try whose output no model will see. If that fails, the call stays unconfirmed."""
    if call.begun and outcome == "not_executed":
        outcome = "unknown"
    with suppress(RunlatchError):
        call.run.settle(call.ticket, output, report=outcome)


def abandon(call: Call, reply: Message) -> None:
    """The caller will not see this reply. If it is a success, a retry must not do the write again."""
    ending = results.ending_of(reply, call.ticket.tool)
    is_final = dig(reply, ("result", "resultType")) in (None, "complete") and not dig(
        reply, ("result", "task")
    )
    if ending.report == "success" and is_final:
        report(call, "abandoned", ending.output)


def _as_call(request: Message) -> tuple[str, Message]:
    """The tool and the arguments that the guard judges. A read's tool has the name of its method."""
    method, params = request["method"], request.get("params") or {}
    if method == "tools/call":
        if params["name"] in wire.READS:
            raise InputError(f"No tool may be called {params['name']}.")
        return params["name"], params.get("arguments") or {}
    key = "uri" if method == "resources/read" else "name"
    if type(subject := dig(params, (key,))) is not str:
        raise InputError(f"{method} takes a `{key}` as text.")
    if key == "uri":
        return method, {"uri": _NEEDLESS_ESCAPE.sub(lambda found: unquote(found[0]), subject)}
    return method, {"name": subject, "arguments": params.get("arguments") or {}}


def _round_key(run: Run, request: Message, state: Any) -> str:
    return content_hash((run.id, *_as_call(request), state))


def trim(kept: dict[K, V], limit: int) -> V | None:
    """Takes out the oldest entry, if there is one too many."""
    return kept.pop(next(iter(kept))) if len(kept) > limit else None
