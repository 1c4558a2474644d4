"""Small HTTP servers on loopback that stand where a proxy, a collector or a stranger would."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def answering(respond):
    """Yields a URL. `respond(path, headers, body)` gives a status and a body, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if (reply := respond(self.path, self.headers, body)) is not None:
                self.send_response(reply[0])
                self.send_header("content-length", str(len(reply[1])))
                self.end_headers()
                self.wfile.write(reply[1])

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def losing_replies(first, second=None, meanwhile=lambda: None):
    """A proxy that delivers every request, and loses the first reply to each. Repeats go to `second`."""
    seen = set()

    def respond(path, headers, body):
        server = (second or first) if body in seen else first
        reply = client.post(
            server.url + path, content=body, headers={"authorization": headers["authorization"]}
        )
        if body in seen:
            return reply.status_code, reply.content
        seen.add(body)
        meanwhile()

    with first.client() as client, answering(respond) as url:
        yield url
    assert seen
