"""One client's connection to one server: pairs requests with replies, and puts the gate between them.

It has no thread of its own. The thread that read a message takes it through the gate and writes it on,
and only a call that waits for a reviewer moves to another.
"""

import threading
import time
from typing import Protocol

from runlatch.core.errors import RunlatchError
from runlatch.core.values import dig
from runlatch.integrations.mcp import results, wire
from runlatch.integrations.mcp.gate import MAX_OPEN_CALLS, Exchange, Gate, abandon, report, trim
from runlatch.integrations.mcp.identity import ANYONE, Sender, Settings
from runlatch.integrations.mcp.upstream import Connect, note
from runlatch.integrations.mcp.wire import Message
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired, Refused, for_person

_POLL = 0.1
_JUDGED = frozenset(("tools/call", "tools/list", *wire.READS))
_LIST_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


class Client(Protocol):
    def deliver(self, message: Message, key: str | None) -> bool:
        """Returns whether the client could be reached. `key` names the request that the message is for."""

    def end(self, reason: str) -> None:
        """The server has gone, and every request has had its error."""


class Relay:
    """`owner` is who every request comes from. A `shared` relay carries unrelated conversations."""

    def __init__(
        self,
        guard: Guard,
        settings: Settings,
        connect: Connect,
        client: Client,
        owner: Sender = ANYONE,
        shared: bool = False,
    ) -> None:
        self._gate, self._settings, self._client = Gate(guard, settings, owner, shared), settings, client
        self._lock = threading.Lock()
        self._open: dict[str, Exchange] = {}
        self._cancelled: dict[str, Exchange] = {}  # the server may yet reply to these
        self._ended: str | None = None
        self._is_deserted = False
        self._upstream = connect(self)

    # From the client

    def receive(self, message: Message, sender: Sender = ANYONE) -> Exchange | None:
        """Takes a message from `wire.from_client`. What it returns has passed: `forward` it."""
        exchange = self.enter(message, sender)
        return exchange if exchange is not None and self.admit(exchange) else None

    def enter(self, message: Message, sender: Sender) -> Exchange | None:
        """The half of `receive` that notes a request, so that it can be cancelled."""
        key = str(message["id"]) if wire.is_request(message) else None
        exchange = Exchange(message, sender, time.monotonic(), key)
        if key is None:
            if message.get("method") == "notifications/cancelled":
                self.leave(self._open.get(str(dig(message, ("params", "requestId")))))
            return exchange
        with self._lock:
            if key in self._open or key in self._cancelled:  # its reply could be taken for the other's
                fault = wire.ID_IN_USE
            elif len(self._open) >= MAX_OPEN_CALLS:
                fault = f"This connection has {MAX_OPEN_CALLS:,} open requests."
            else:
                self._open[key], exchange.left = exchange, self._is_deserted
                return exchange
        self._client.deliver(wire.error_reply(message["id"], wire.INVALID_REQUEST, fault), key)
        return None

    def admit(self, exchange: Exchange) -> bool:
        """The half of `receive` that asks the guard. A request that does not pass is replied to."""
        if exchange.key is None:
            return True
        request, can_wait = exchange.message, False
        try:
            if request["method"] in _JUDGED:
                self._gate.follow()
            if request["method"] == "tools/call":
                released = self._gate.definitions.release(request["params"]["name"])
                if released and not wire.is_stateless(request):
                    self._client.deliver(_LIST_CHANGED, None)
            can_wait = True
            reply = self._gate.admit(exchange)
        except Exception as error:
            self._refuse(exchange, error, can_wait)
            return False
        if reply is not None:
            self._reply(exchange, reply)
        return reply is None

    def forward(self, exchange: Exchange) -> None:
        if exchange.key is not None:
            with self._lock:
                exchange.sent = not exchange.left and self._ended is None
            if not exchange.sent:
                self._fail(exchange, self._ended or "The caller left.", arrived=False)
                return
        self._upstream.send(exchange.outgoing(), exchange.sender.headers)

    def leave(self, exchange: Exchange | None) -> bool:
        """The caller no longer waits. Returns whether the server has the request; if not, it never will."""
        with self._lock:
            if exchange is None or self._open.get(key := exchange.key or "") is not exchange:
                return False
            exchange.left = True
            if not exchange.sent:
                return False
            self._cancelled[key] = self._open.pop(key)
            trim(self._cancelled, MAX_OPEN_CALLS)
        if exchange.call is not None:
            report(exchange.call, "unknown")
        return True

    def desert(self, spared: list[Exchange]) -> None:
        """The client has closed its end. Of the calls that were not forwarded, only the `spared` will be."""
        with self._lock:
            if self._is_deserted:
                return
            self._is_deserted = True
            for exchange in self._open.values():
                exchange.deserted = exchange.sent
                exchange.left = exchange.left or not (exchange.sent or exchange in spared)

    def keep_open(self) -> None:
        """The transport calls this at each `Settings.pulse`."""
        if self._ended is None:
            self._gate.runs.keep_open()

    def close(self, grace: float) -> None:
        """Servers drop their work when their input ends, so the open requests get `grace` seconds first."""
        self.desert([])
        until = time.monotonic() + grace
        while time.monotonic() < until and self._is_busy():
            time.sleep(0.01)
        self._upstream.close(min(grace, 1))
        self.on_end("The proxy has stopped.")

    def _is_busy(self) -> bool:
        with self._lock:
            return any(each.message["method"] != "subscriptions/listen" for each in self._open.values())

    # From the server

    def on_message(self, message: Message, key: str | None) -> None:
        if "method" in message:
            self._client.deliver(message, key)
        elif message.get("id") is None:
            if "error" in message:
                self._client.deliver(message, None)
        elif (exchange := self._claim(str(message["id"]))) is None:
            note("The server replied to a request that was not open, and the reply was dropped.")
        elif exchange.left:
            if exchange.call is not None:
                abandon(exchange.call, message)
            self._fail(exchange, "The caller left.", arrived=True)
        else:
            message["id"] = exchange.message["id"]
            self._conclude(exchange, message)

    def on_failure(self, key: str, reason: str, *, arrived: bool) -> None:
        if (exchange := self._claim(key)) is not None:
            self._fail(exchange, reason, arrived)

    def on_end(self, reason: str) -> None:
        with self._lock:
            is_news, self._ended = self._ended is None, self._ended or reason
            keys = list(self._open)
        for key in keys:
            self.on_failure(key, reason, arrived=True)
        self._gate.close()
        if is_news:
            self._client.end(reason)

    def _claim(self, key: str) -> Exchange | None:
        """Takes a request back from the server, so that only one reply to it counts."""
        with self._lock:
            exchange = self._open.get(key) or self._cancelled.pop(key, None)
            if exchange is None or not exchange.sent:
                return None
            exchange.sent = False
            return exchange

    def _conclude(self, exchange: Exchange, reply: Message) -> None:
        try:
            shown = self._gate.conclude(exchange, reply)
        except Exception as error:
            self._refuse(exchange, error, can_wait=exchange.call is not None and not exchange.deserted)
            return
        is_heard = self._reply(exchange, shown) and not exchange.deserted
        if not is_heard and exchange.call is not None:
            abandon(exchange.call, reply)

    # To the client

    def _reply(self, exchange: Exchange, reply: Message) -> bool:
        assert exchange.key is not None
        with self._lock:
            if self._open.get(exchange.key) is exchange:
                del self._open[exchange.key]
        return not exchange.left and self._client.deliver(reply, exchange.key)

    def _fail(self, exchange: Exchange, reason: str, arrived: bool) -> None:
        if exchange.call is not None:
            report(exchange.call, "unknown" if arrived else "not_executed")
            reason += " Whether the call had an effect is unknown." if arrived else " The call did not run."
        self._reply(exchange, wire.error_reply(exchange.message["id"], wire.INTERNAL_ERROR, reason))

    def _refuse(self, exchange: Exchange, error: Exception, can_wait: bool) -> None:
        """Whatever went wrong, the request gets a reply, and nothing passes."""
        if isinstance(error, Refused):
            note(for_person(error, self._settings.config))
            reply = results.refusal(exchange.message, error.for_agent, error.verdict, error.withheld)
        else:
            cause = str(error) if isinstance(error, RunlatchError) else f"It raised {type(error).__name__}."
            ran = "The call ran, and its output is withheld. " if exchange.call else ""
            note(text := f"{ran}The guard could not check this. {cause}")
            reply = results.refusal(exchange.message, text)
        if can_wait and isinstance(error, ApprovalRequired) and self._waits(exchange):
            exchange.call = None
            threading.Thread(target=self._await, args=(exchange, error, reply), daemon=True).start()
        else:
            self._reply(exchange, reply)

    def _waits(self, exchange: Exchange) -> bool:
        is_wanted = not exchange.left and self._ended is None
        return is_wanted and time.monotonic() < exchange.since + self._settings.wait

    def _await(self, exchange: Exchange, held: ApprovalRequired, pending: Message) -> None:
        """After an answer the call is made again, which spends the approval or releases the output."""
        assert exchange.run is not None
        while self._waits(exchange):
            time.sleep(_POLL)
            if not self._gate.is_pending(exchange.run, held.request_id) and self._waits(exchange):
                if self.admit(exchange):
                    self.forward(exchange)
                return
        self._reply(exchange, pending)
