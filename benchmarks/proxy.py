"""What the stdio proxy adds to a call, beside fastmcp's proxy, which guards nothing.

One server on the official SDK is called directly, through each and through `bare_relay.py`, in turns.
fastmcp is installed from PyPI into `.venv-fastmcp`, which later runs use again.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from observe import prose, records
from timing import REFERENCE, interleaved, numbers, p50, p99, reader, writer

PEER = "fastmcp==4.2.12"
PEER_HOME = Path(__file__).resolve().parents[1] / ".venv-fastmcp"
STATELESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
# Results of the sizes that real tools return, from a tool that is not trusted.
RESULTS = {
    "1 kB of prose": lambda: prose(1000),
    "10 kB of prose": lambda: prose(10_000),
    "10 kB of rows": lambda: json.dumps(records(10_000)),
    "100 kB of prose": lambda: prose(100_000),
}
SERVER = """
import json
from pathlib import Path
from mcp.server.mcpserver import MCPServer

server = MCPServer("bench", log_level="ERROR")

@server.tool()
async def customer_enumeration(query: int) -> dict[str, str | int]:
    return {"id": f"cust-{query}", "name": "Ada Lovelace", "orders": 3}

@server.tool()
async def payment_submit(beneficiary_id: str, amount: float, invoice: int) -> dict[str, str]:
    return {"id": f"pay-{invoice}", "status": "accepted"}

results = json.loads(Path("results.json").read_text())

@server.tool()
async def fetch(query: int, shape: str) -> str:
    return results[shape][query % len(results[shape])]

server.run()
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

create_proxy(StdioTransport(sys.argv[1], sys.argv[2:])).run(show_banner=False, log_level="ERROR")
"""


class Client:
    """Plain JSON-RPC, so that no client library's time is in the figures."""

    def __init__(self, stack, command, folder, revision):
        environment = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = stack.enter_context(subprocess.Popen(command, cwd=folder, env=environment, **pipes))
        self.extra = {"_meta": STATELESS} if revision == "2026-07-28" else {}
        if not self.extra:
            client = {"name": "bench", "version": "1"}
            self.ask("initialize", protocolVersion=revision, capabilities={}, clientInfo=client)
            self.send(method="notifications/initialized")
        self.ask("tools/list")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method, **params):
        self.send(id=next(numbers), method=method, params=params | self.extra)
        reply = json.loads(self.process.stdout.readline())
        assert "result" in reply and not reply["result"].get("isError"), reply

    def call(self, tool, **arguments):
        self.ask("tools/call", name=tool, arguments=arguments)


def small_calls(client):
    return {
        "read": reader(partial(client.call, "customer_enumeration")),
        "write": writer(partial(client.call, "payment_submit")),
    }


def large_results(client):
    return {shape: reader(partial(client.call, "fetch", shape=shape)) for shape in RESULTS}


def measure(commands, folder, revision, cases_of, calls):
    with ExitStack() as stack:
        cases = {}
        for who, command in commands.items():
            client = Client(stack, command, folder, revision)
            cases |= {(kind, who): case for kind, case in cases_of(client).items()}
        samples = interleaved(cases, rounds=20, calls=calls)
    for kind in dict.fromkeys(kind for kind, _ in cases):
        added = {who: p50(samples[kind, who]) - p50(samples[kind, "direct"]) for who in commands}
        for who in commands:
            times, share = samples[kind, who], added[who] / added["fastmcp"]
            print(
                f"{revision:12}{kind:17}{who:10}{p50(times):8.0f}{p99(times):8.0f}{added[who]:10.0f}{share:12.2f}"
            )


def peer_python():
    python, installed = PEER_HOME / "bin" / "python", PEER_HOME / PEER
    if not installed.exists():
        venv.create(PEER_HOME, clear=True, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", PEER], check=True
        )
        installed.touch()
    return python


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "runlatch.yaml").write_text(REFERENCE.replace("tools:", "tools:\n  fetch: {effect: read}"))
        results = {shape: [make() for _ in range(7)] for shape, make in RESULTS.items()}
        (folder / "results.json").write_text(json.dumps(results))
        server = [sys.executable, "-c", SERVER]
        commands = {
            "direct": server,
            "runlatch": [Path(sys.executable).with_name("runlatch"), "proxy", "--", *server],
            "fastmcp": [peer_python(), "-c", FASTMCP, *server],
            "bare": [sys.executable, Path(__file__).with_name("bare_relay.py"), *server],
        }
        print(f"{'':39}{'p50 µs':>8}{'p99 µs':>8}{'added µs':>10}{'of fastmcp':>12}")
        for revision in ("2025-11-25", "2026-07-28"):
            measure(commands, folder, revision, small_calls, calls=30)
        measure(commands, folder, "2026-07-28", large_results, calls=10)


if __name__ == "__main__":
    main()
