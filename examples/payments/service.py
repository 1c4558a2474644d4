"""A small payment service on loopback, with idempotency keys, a look-up and signed tokens.

It is its own issuer, and gives a token to whoever asks: a real one would check who that is. It does
not compare invoices, so only a key or the guard keeps it from paying one twice.

    python service.py --port 8470 --minutes 60
"""

import argparse
import json
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "https://payments.example"
MAX_BODY = 1 << 16
DELAY = 0.4  # seconds, for the faults that stall


class Service(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key, self.key_id = ec.generate_private_key(ec.SECP256R1()), uuid.uuid4().hex
        self.lock = threading.Lock()
        self.payments, self.by_key, self.revoked, self.requests = [], {}, set(), []

    def issue(self, asked):
        now = int(time.time())
        claims = {"aud": AUDIENCE, "exp": now + 300, "environment": "prod", "shared": False, **asked}
        claims |= {"iss": self.url, "iat": now, "jti": uuid.uuid4().hex}
        return jwt.encode(claims, self.key, "ES256", {"kid": self.key_id})

    def claims(self, token):
        with suppress(jwt.PyJWTError):
            claims = jwt.decode(token, self.key.public_key(), ["ES256"], audience=AUDIENCE)
            if claims["jti"] not in self.revoked:
                return claims
        return None

    def pay(self, order, key, not_after):
        with self.lock:
            if key in self.by_key:
                first = self.by_key[key]
                same = all(first[name] == value for name, value in order.items())
                return (200, first) if same else (422, {"error": "this key belongs to another payment"})
            # A request that arrives late is refused, so a look-up's "absent" stays true.
            if time.time() > not_after:
                return 408, {"error": "too late"}
            payment = {**order, "id": f"pay-{len(self.payments) + 1}"}
            self.payments.append(payment)
            if key is not None:
                self.by_key[key] = payment
            return 201, payment

    def find(self, wanted):
        with self.lock:
            return [each for each in self.payments if all(each.get(k) == v for k, v in wanted.items())]


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self):
        service, address = self.server, urlsplit(self.path)
        if address.path == "/jwks.json":
            key = jwt.get_algorithm_by_name("ES256").to_jwk(service.key.public_key(), as_dict=True)
            self.reply(200, {"keys": [{**key, "kid": service.key_id}]})
        elif address.path != "/payments":
            self.reply(404, {"error": "no such path"})
        elif self.allowed("payments:read"):
            self.reply(200, service.find(dict(parse_qsl(address.query))))

    def do_POST(self):
        service = self.server
        try:
            body = self.rfile.read(max(0, min(int(self.headers["Content-Length"]), MAX_BODY))).decode()
            if self.path == "/token":
                self.reply(200, {"access_token": service.issue(json.loads(body))})
            elif self.path in ("/introspect", "/revoke"):
                claims = service.claims(dict(parse_qsl(body))["token"])
                if claims and self.path == "/revoke":
                    service.revoked.add(claims["jti"])
                self.reply(
                    200, {"active": claims is not None and self.path == "/introspect", **(claims or {})}
                )
            elif self.path != "/payments":
                self.reply(404, {"error": "no such path"})
            elif self.allowed("payments:write"):
                self.pay(json.loads(body))
        except (ValueError, TypeError, KeyError):
            self.reply(400, {"error": "malformed request"})

    def pay(self, given):
        order = {name: given[name] for name in ("invoice", "beneficiary", "amount", "reference")}
        if not order["amount"] > 0:
            return self.reply(422, {"error": "the amount must be above zero"})
        fault = self.headers["X-Fault"]  # plays a bad network
        if fault == "lose-request":
            return None
        if fault == "late-request":
            time.sleep(DELAY)
        not_after = float(self.headers.get("X-Not-After", "inf"))
        status, body = self.server.pay(order, self.headers["Idempotency-Key"], not_after)
        if fault == "late-reply":
            time.sleep(DELAY)
        return None if fault == "lose-reply" else self.reply(status, body)

    def allowed(self, scope):
        self.server.requests.append((self.command, self.path))
        claims = self.server.claims(self.headers.get("Authorization", "").removeprefix("Bearer "))
        if claims is None or scope not in claims.get("scope", "").split():
            self.reply(403 if claims else 401, {"error": f"this needs a token with {scope}"})
            return False
        return True

    def reply(self, status, body):
        data = json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def start(port=0):
    """Serves in a thread, until `shutdown` or the end of the process."""
    service = Service(port)
    threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
    return service


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A small payment service on loopback.")
    parser.add_argument("--port", type=int, default=8470)
    parser.add_argument("--minutes", type=float, default=60, help="stop after this long")
    options = parser.parse_args()
    print(start(options.port).url, flush=True)
    with suppress(KeyboardInterrupt):
        time.sleep(options.minutes * 60)
