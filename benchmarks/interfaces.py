"""One call through each Python interface, on small and large payloads, and the command's start-up."""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import (
    REFERENCE,
    customer_enumeration,
    interleaved,
    load_guard,
    numbers,
    p50,
    p99,
    payment_submit,
    reader,
    writer,
)

WINDOW = """
windows: {daily: {period: 24h, per: agent}}
rules: [{id: cap, when: windows.daily.tools.customer_enumeration.calls > 100000000, decision: block}]
"""


def sync_cases(folder):
    run = load_guard(folder / "plain").run(agent="bench")
    windowed = load_guard(folder / "window", REFERENCE + WINDOW).run(agent="bench")
    rows = [{"id": f"cust-{n}", "name": f"Customer {n}", "orders": n} for n in range(200)]

    def read(run, tool=customer_enumeration, **options):
        return run.call("customer_enumeration", {"query": next(numbers)}, tool, **options)

    def halves():
        run.settle(run.admit("customer_enumeration", {"query": next(numbers)}), customer_enumeration(1))

    return {
        "run.call, read": lambda: read(run),
        "admit and settle, read": halves,
        "read with an operation id": lambda: read(run, operation_id=str(next(numbers))),
        "read with a window": lambda: read(windowed),
        "read of 200 rows (10 kB)": lambda: read(run, lambda query: rows),
        "run.call, write": writer(lambda **arguments: run.call("payment_submit", arguments, payment_submit)),
        "checkpoint": lambda: run.checkpoint("step"),
    }


async def async_samples(folder):
    guard = load_guard(folder / "async")

    @guard.tool("customer_enumeration")
    async def read(query):
        return customer_enumeration(query)

    @guard.tool("payment_submit")
    async def pay(**arguments):
        return payment_submit(**arguments)

    samples = {}
    async with guard.run(agent="bench"):
        for name, call in (("async decorator, read", reader(read)), ("async decorator, write", writer(pay))):
            for _ in range(1500):
                start = time.perf_counter_ns()
                await call()
                samples.setdefault(name, []).append((time.perf_counter_ns() - start) / 1000)
    return samples


def command_cases(folder):
    command = Path(sys.executable).with_name("runlatch")
    lines = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "runlatch check": [command, "check"],
        "runlatch runs": [command, "runs"],
        "runlatch --help": [command, "--help"],
    }
    return {
        name: lambda line=line: subprocess.run(line, cwd=folder / "plain", capture_output=True, check=True)
        for name, line in lines.items()
    }


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        samples = interleaved(sync_cases(folder), rounds=10) | asyncio.run(async_samples(folder))
        samples |= interleaved(command_cases(folder), rounds=8, calls=1)
    print(f"{'':30}{'p50 µs':>10}{'p99 µs':>10}")
    for case, times in samples.items():
        print(f"{case:30}{p50(times):10,.0f}{f'{p99(times):,.0f}' if len(times) >= 100 else '':>10}")


if __name__ == "__main__":
    main()
