"""The payment service's client, with the two things that the guard needs: a look-up and a credential."""

import json
import time
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from runlatch import NotExecuted, credentials, current_operation


class Client:
    def __init__(self, url, agent="payments", task="march-invoices"):
        self.url, self.identity = url, {"sub": agent, "task": task}
        self.timeout = 10  # seconds; well within the tool's deadline
        self.headers = {}
        # One token for each kind of call, because the guard stops one with a scope to spare.
        self.write_token, self.read_token = self.token("payments:write"), self.token("payments:read")

    def token(self, scope, **claims):
        return self.request("POST", "/token", {**self.identity, "scope": scope, **claims})["access_token"]

    def credential(self, token):
        """`token` is a function that gives the token which the tool will send."""
        return credentials.jwt(
            token, jwks_url=f"{self.url}/jwks.json", issuer=self.url, revocation=f"{self.url}/revoke"
        )

    def pay(self, invoice, beneficiary, amount, key=None):
        order = {"invoice": invoice, "beneficiary": beneficiary, "amount": amount}
        headers = {"X-Not-After": str(time.time() + self.timeout), **self.headers}
        if key is not None:
            headers["Idempotency-Key"] = key
        order["reference"] = current_operation()  # so that the look-up can find this very payment
        return self.request("POST", "/payments", order, self.write_token, headers)

    def payments(self, **wanted):
        return self.request("GET", f"/payments?{urlencode(wanted)}", token=self.read_token)

    def look_up(self, arguments, operation):
        found = self.payments(reference=operation)
        if not found:
            return "absent"
        return ("present", found[0]) if found[0]["amount"] == arguments["amount"] else "partial"

    def request(self, method, path, body=None, token=None, headers=None):
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=self.timeout)
        try:
            try:
                connection.connect()
            except OSError as error:
                raise NotExecuted("The payment service cannot be reached.") from error
            headers = {**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            return self.read_reply(connection)
        finally:
            connection.close()

    def read_reply(self, connection):
        """Any failure from here on, other than a refusal, leaves the outcome unknown."""
        reply = connection.getresponse()
        content = json.load(reply)
        if 400 <= reply.status < 500:
            raise NotExecuted(f"The payment service refused: {content['error']}.")
        if reply.status >= 300:
            raise OSError(f"The payment service answered {reply.status}.")
        return content
