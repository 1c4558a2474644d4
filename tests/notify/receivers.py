"""A receiver of webhooks on loopback."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Delivery(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Answers with `replies`, each a status and headers, and then with 200. It hangs unless `open`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.deliveries, self.replies, self.open = queue.Queue(), [], threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def next(self):
        return self.deliveries.get(timeout=60)

    def rest(self):
        return [self.next() for _ in range(self.deliveries.qsize())]

    def handle_error(self, *_):
        """The sender has gone."""

    def close(self):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, headers = self.server.replies.pop(0) if self.server.replies else (200, {})
        self.server.deliveries.put(Delivery(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        self.server.open.wait(120)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass
