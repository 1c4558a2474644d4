"""Server-sent events."""

from runlatch.core.values import encode
from runlatch.integrations.mcp.wire import MAX_MESSAGE_BYTES, Message

KEEP_ALIVE = b":\n\n"


def event(message: Message) -> bytes:
    return b"event: message\ndata: " + encode(message) + b"\n\n"


class Events:
    """Reads a stream's messages, and remembers where and when to resume it."""

    def __init__(self) -> None:
        self.last_id = ""
        self.retry = 1.0
        self.restart()

    def restart(self) -> None:
        self._line, self._data = bytearray(), bytearray()
        self._id, self._kind, self._after_return = self.last_id, b"", False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Raises `OverflowError` at an event past the limit."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        messages = []
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if len(self._line) + len(self._data) > MAX_MESSAGE_BYTES + 16:
                raise OverflowError
            if piece.endswith((b"\n", b"\r")):
                line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
                if line:
                    self._field(line.removeprefix(b"\xef\xbb\xbf"))
                    continue
                if self._data.strip() and self._kind in (b"", b"message"):
                    messages.append(bytes(self._data))
                self.last_id, self._data, self._kind = self._id, bytearray(), b""
        return messages

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
        elif name == b"event":
            self._kind = value
        elif name == b"id":
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit():
            self.retry = min(int(value[:9]) / 1000, 30)
