"""The proxy between a client and a server that the test plays, or real ones."""

import itertools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import closing, contextmanager
from pathlib import Path
from queue import SimpleQueue

from mcp import StdioServerParameters

from runlatch import Guard
from runlatch.core.values import encode
from runlatch.integrations.mcp import wire
from runlatch.integrations.mcp.identity import Settings
from runlatch.integrations.mcp.relay import Relay
from runlatch.integrations.mcp.upstream import hear
from tests.support import BIN, ROOT, missing

HERE = Path(__file__).parent
PEER = [sys.executable, str(HERE / "peer.py")]
PATIENCE = 60
STATELESS = {wire.VERSION_KEY: "2026-07-28", wire.CAPABILITIES_KEY: {}}


def node_peer(name):
    node, script = ROOT / ".tools/node/bin/node", ROOT / ".tools/mcp-peers/node_modules/.bin" / name
    if not (node.exists() and script.exists()):
        missing("the Node peers are not installed: run .ci/node-peers")
    return [str(node), str(script)]


def configure(folder, text):
    (folder / "runlatch.yaml").write_text(textwrap.dedent(text), encoding="utf-8")


def operator(folder):
    return Guard.load(folder / "runlatch.yaml")


def proxy_command(*arguments):
    return [str(BIN / "runlatch"), "proxy", *map(str, arguments)]


def stdio(folder, *arguments, **environment):
    command, *rest = proxy_command(*arguments)
    return StdioServerParameters(command=command, args=rest, cwd=folder, env=environment)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextmanager
def listening(command, folder, **environment):
    """Starts a server that says where it listens, and gives its URL and its process."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, cwd=folder, stderr=log, env=os.environ | environment)

        def address():
            said = Path(log.name).read_text()
            assert process.poll() is None, said
            return re.search(r"Listening on (\S+)\n", said)

        try:
            yield until(address)[1], process
        finally:
            process.terminate()
            process.wait(PATIENCE)
        assert "Traceback" not in (said := Path(log.name).read_text()) or PEER[1] in command[:2], said


def text_of(reply):
    return reply["error"]["message"] if "error" in reply else reply["result"]["content"][0]["text"]


def decision_of(reply):
    facts = reply["error"].get("data") if "error" in reply else reply["result"].get("_meta")
    return (facts or {}).get("runlatch/decision", {})


def codes_of(reply):
    return decision_of(reply).get("reasonCodes", [])


def says(text):
    return {"content": [{"type": "text", "text": text}]}


class Rig:
    """Both ends of one proxy. `send` and `answer` speak as the client and the server."""

    def __init__(self):
        self.ids = itertools.count(1)

    def send(self, **message):
        self.write(encode({"jsonrpc": "2.0", **message}))

    def answer(self, request, result=None, **message):
        body = message or {"result": result}
        self.server_write(encode({"jsonrpc": "2.0", "id": request["id"], **body}))

    def request(self, method, **params):
        self.send(id=(number := next(self.ids)), method=method, params=params)
        return number

    def start(self, tool, arguments=None, **params):
        return self.request("tools/call", name=tool, arguments=arguments or {}, **params)

    def cancel(self, number):
        self.send(method="notifications/cancelled", params={"requestId": number})

    def forwarded(self):
        """What has reached the server. A notification behind it shows that there is no more."""
        self.send(method="notifications/end")
        return list(iter(self.arrived, {"jsonrpc": "2.0", "method": "notifications/end"}))

    def ask(self, method, params, result=None, **message):
        """A whole exchange: the reply, and the request as the server got it, if it did."""
        self.request(method, **params)
        requests = self.forwarded()
        for request in requests:
            self.answer(request, result, **message)
        return self.reply(), next(iter(requests), None)

    def call(self, tool, arguments=None, result=None, error=None, **params):
        params = {"name": tool, "arguments": arguments or {}, **params}
        return self.ask("tools/call", params, result or says("done"), **({"error": error} if error else {}))

    def list_tools(self, *tools, **more):
        return self.ask("tools/list", {}, {"tools": tools, **more})[0]["result"]["tools"]


class Bench(Rig):
    """The relay in this process, with no transport."""

    def __init__(self, guard, server="bench", wait=0, **settings):
        super().__init__()
        self.to_client, self.to_server, self.is_reachable = SimpleQueue(), SimpleQueue(), True
        upstream = type("Upstream", (), {"send": self._forward, "close": lambda *_: None})()
        self.relay = Relay(guard, Settings(server=server, wait=wait, **settings), lambda _: upstream, self)

    def _forward(self, message, headers):
        self.to_server.put(encode(message))

    def deliver(self, message, key):
        self.to_client.put(encode(message))
        return self.is_reachable

    def end(self, reason):
        pass

    def write(self, line):
        if (exchange := self.relay.receive(wire.from_client(line))) is not None:
            self.relay.forward(exchange)

    def server_write(self, line):
        hear(self.relay, line)

    def arrived(self):
        return json.loads(self.to_server.get(timeout=PATIENCE))

    def reply(self):
        return json.loads(self.to_client.get(timeout=PATIENCE))

    def close(self):
        self.relay.close(0)


class Piped(Rig):
    """The client of a command, on real pipes."""

    def __init__(self, command, folder):
        super().__init__()
        self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def reply(self):
        return json.loads(self.process.stdout.readline())

    def result_of(self, method, **params):
        number = self.request(method, **params)
        return next(each for each in iter(self.reply, None) if each.get("id") == number)

    def shake_hands(self, revision):
        client = {"name": "test", "version": "1"}
        self.result_of("initialize", protocolVersion=revision, capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def close(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.process.stdin.close()
        self.process.stdout.close()


class Proxied(Piped):
    """The real proxy, before a server that the test plays."""

    def __init__(self, folder, *options):
        with closing(socket.create_server(("127.0.0.1", 0))) as listener:
            server = [sys.executable, "-S", HERE / "puppet.py", listener.getsockname()[1]]
            super().__init__(proxy_command("--wait", "0", *options, "--", *server), folder)
            listener.settimeout(PATIENCE)
            self.socket = listener.accept()[0]
        self.socket.settimeout(PATIENCE)
        self.lines = self.socket.makefile("rb")

    def server_write(self, line):
        self.socket.sendall(line + b"\n")

    def arrived(self):
        return json.loads(self.lines.readline())

    def close(self):
        super().close()
        self.lines.close()
        self.socket.close()
