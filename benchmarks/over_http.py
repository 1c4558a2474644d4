"""Decisions over HTTP on one worker, for both stores, beside OPA; and the server's memory across many runs.

    python benchmarks/over_http.py [latency] [load] [memory]

Installs OPA from conda-forge into .tools. Everything listens on loopback, and ends with this script.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from timing import (
    REFERENCE,
    customer_enumeration,
    interleaved,
    numbers,
    p50,
    p99,
    payment_submit,
    reader,
    writer,
)

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.postgres import Postgres  # noqa: E402
from tests.server.serving import serving, until  # noqa: E402

CLIENTS, SECONDS, RUNS = 32, 5, 100_000
OPA_PATH = "/v1/data/chains/decision"

# The reference policy's three rules. OPA keeps no state, so the caller hands it the run's facts.
REGO = """
package chains

tools := input.run.tools

default decision := "allow"

decision := "block" if {
    tools.secret_read.calls > 0
    tools.external_send.calls > 0
} else := "require_approval" if {
    tools.customer_enumeration.calls > 0
    tools.customer_export.numericSums.record_count >= 500
} else := "require_approval" if {
    tools.payment_submit.calls >= 10
    tools.payment_submit.numericSums.amount >= 4000
    tools.payment_submit.numericMaximums.amount <= 500
}
"""


def opa_input():
    number, amounts = next(numbers), {"amount": 45}
    tools = {
        "secret_read": {"calls": 0},
        "external_send": {"calls": 0},
        "customer_enumeration": {"calls": number + 1},
        "customer_export": {"calls": 0, "numericSums": {"record_count": 0}},
        "payment_submit": {"calls": 1, "numericSums": amounts, "numericMaximums": amounts},
    }
    return {
        "input": {"tool": "customer_enumeration", "arguments": {"query": number}, "run": {"tools": tools}}
    }


@contextmanager
def opa(folder):
    program = ROOT / ".tools/opa/bin/opa"
    if not program.exists():
        install = ["micromamba", "create", "-qy", "-p", program.parent.parent, "-c", "conda-forge", "opa"]
        subprocess.run(install, check=True)
    (folder / "chains.rego").write_text(REGO)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"run --server --addr 127.0.0.1:{port} --skip-version-check --log-level error"

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, *options.split(), folder / "chains.rego"]) as process:
        try:
            until(is_listening)
            yield port
        finally:
            process.terminate()


def request(path, message, token=""):
    body = json.dumps(message).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def admit(run, token):
    message = {"run": {"id": run}, "tool": "customer_enumeration", "arguments": {"query": next(numbers)}}
    return request("/v1/admit", {**message, "attempt": os.urandom(12).hex()}, token)


def settle(run, token, verdict):
    assert verdict["decision"] == "allow", verdict
    message = {"run": {"id": run}, "tool": "customer_enumeration", "ticket": verdict["seq"]}
    result = customer_enumeration(next(numbers))
    return request("/v1/settle", {**message, "result": result, "attempt": os.urandom(12).hex()}, token)


def plain_client(port):
    """The same client for OPA and for Runlatch."""
    connection = HTTPConnection("127.0.0.1", port)

    def send(data):
        connection.send(data)
        with HTTPResponse(connection.sock) as response:
            response.begin()
            assert response.status == 200
            return json.loads(response.read())

    return send


def latency(opa_port, servers):
    """One client. The cases take turns."""
    ask_opa = plain_client(opa_port)
    assert ask_opa(request(OPA_PATH, opa_input())) == {"result": "allow"}
    cases, admissions = {"OPA: a stateless decision": lambda: ask_opa(request(OPA_PATH, opa_input()))}, {}
    with ExitStack() as stack:
        for store, server in servers.items():
            send, token = plain_client(server.port), server.token("plain", "agent")
            timed = admissions[f"{store}: an admitted read"] = []

            def read(send=send, token=token, timed=timed):
                start = time.perf_counter_ns()
                verdict = send(admit("plain", token))
                timed.append((time.perf_counter_ns() - start) / 1000)
                send(settle("plain", token, verdict))

            guard = stack.enter_context(server.guard("sdk"))
            stack.enter_context(guard.run())
            cases[f"{store}: a read, admitted and settled"] = read
            cases[f"{store}: a guarded read, through the SDK"] = reader(guard.tool(customer_enumeration))
            cases[f"{store}: a guarded write, through the SDK"] = writer(guard.tool(payment_submit))
        samples = interleaved(cases, rounds=20, calls=50)
    floor = p50(samples["OPA: a stateless decision"])
    print(f"\n{'One client':<48}{'p50 µs':>9}{'p99 µs':>9}{'x OPA':>7}")
    for name, times in sorted((samples | admissions).items()):
        print(f"{name:<48}{p50(times):>9,.0f}{p99(times):>9,.0f}{p50(times) / floor:>7.1f}")


async def crowd(port, conversation, is_done):
    """Milliseconds for each request of CLIENTS connections, each of which repeats the conversation."""
    times = []

    async def client(number):
        incoming, outgoing = await asyncio.open_connection("127.0.0.1", port)

        async def send(data):
            start = time.perf_counter()
            outgoing.write(data)
            head = await incoming.readuntil(b"\r\n\r\n")
            body = await incoming.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            times.append((time.perf_counter() - start) * 1000)
            assert head.startswith(b"HTTP/1.1 200"), body
            return json.loads(body)

        while not is_done():
            await conversation(send, number)
        outgoing.close()

    await asyncio.gather(*map(client, range(CLIENTS)))
    return times


def reads(token, name_run):
    async def conversation(send, client):
        run = name_run(client)
        await send(settle(run, token, await send(admit(run, token))))

    return conversation


def load(opa_port, servers):
    """Each admission and each settlement is one decision. The clients share the machine with the server."""
    cases = {"OPA": (opa_port, lambda send, _: send(request(OPA_PATH, opa_input())))}
    for store, server in servers.items():
        cases[store] = server.port, reads(server.token("load", "agent"), "load-{}".format)
    print(f"\n{f'{CLIENTS} clients':<16}{'decisions/s':>12}{'p50 ms':>9}{'p99 ms':>9}{'max ms':>9}")
    for name, (port, conversation) in cases.items():
        end = (start := time.monotonic()) + SECONDS
        times = asyncio.run(crowd(port, conversation, lambda end=end: time.monotonic() > end))
        rate = len(times) / (time.monotonic() - start)
        print(f"{name:<16}{rate:>12,.0f}{p50(times):>9.1f}{p99(times):>9.1f}{max(times):>9.1f}")


def memory(_, servers):
    server, started = servers["SQLite"], []
    token = server.token("memory", "agent")

    def new_run(_):
        started.append(None)
        return f"run-{len(started):06}"

    print(f"\n{'Runs':>8}{'resident MiB':>14}")
    for runs in range(RUNS // 10, RUNS + 1, RUNS // 10):
        asyncio.run(crowd(server.port, reads(token, new_run), lambda runs=runs: len(started) >= runs))
        resident = subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)])
        print(f"{runs:>8,}{int(resident) / 1024:>14.1f}", flush=True)


def main():
    parts = {"latency": latency, "load": load, "memory": memory}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stores = {"SQLite": "runlatch.db", "PostgreSQL": stack.enter_context(Postgres()).database()}
        servers = {}
        for name, store in stores.items():
            (folder / name).mkdir()
            servers[name] = stack.enter_context(serving(folder / name, f"{REFERENCE}\nstore: {store}\n"))
        opa_port = stack.enter_context(opa(folder))
        for part in chosen:
            part(opa_port, servers)


if __name__ == "__main__":
    main()
