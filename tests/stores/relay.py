"""A TCP relay on loopback, in front of PostgreSQL, which counts round trips and loses what it is told to."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

_ROLLED_BACK = b"ROLLBACK\0Z\0\0\0\5I"


class Relay:
    """It cuts a connection that carries the bytes `cut_at`, either way. While `frozen`, requests vanish."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.round_trips, self.cut_at, self.frozen, self._sockets = 0, None, False, [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._port)),
                )
                self._sockets += [client, server]
                asked = threading.Event()
                for pump in (self._requests, self._replies):
                    threading.Thread(target=pump, args=(client, server, asked), daemon=True).start()

    def _requests(self, client, server, asked):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                if self.cut_at and self.cut_at in data:
                    break
                asked.set()
                if not self.frozen:
                    server.sendall(data)
        _cut(client, server)

    def _replies(self, client, server, asked):
        held = b""
        with suppress(OSError):
            while data := server.recv(1 << 16):
                if self.cut_at and self.cut_at in data:
                    break
                held += data
                if held.endswith(_ROLLED_BACK):  # kept back, so a client that waited for it would hang
                    continue
                self.round_trips += asked.is_set()
                asked.clear()
                client.sendall(held)
                held = b""
        _cut(client, server)

    def close(self):
        _cut(*self._sockets)
        for each in self._sockets:
            each.close()


def _cut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
