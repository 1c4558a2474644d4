"""uvicorn's connection, with limits on a request's head: it has none, and a stranger can send one."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10
HEAD_TIMEOUT = 30  # seconds


class Connection(HttpToolsProtocol):
    _held = 0  # the bytes that have come since the parser last handed something on
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._handed_on()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's head is larger than {MAX_HEAD_BYTES >> 10} KiB.")
        elif self._held:
            self._await_head()

    def on_headers_complete(self) -> None:
        self._handed_on()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._handed_on()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._handed_on()
        super().on_message_complete()

    def _await_head(self) -> None:
        self._timer = self._timer or self.loop.call_later(HEAD_TIMEOUT, self.transport.close)

    def _handed_on(self) -> None:
        self._held = 0
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
