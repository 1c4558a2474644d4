"""The installed hook beside a bare `python -c pass`, in a new session and after 5,000 calls.

The hook runs as a host runs it: its command, under `sh -c`, with the event on stdin.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import p50, p99

from runlatch.integrations.hooks import install
from runlatch.integrations.hooks.worker import Worker

LONG_RUN = 5000
SAMPLES = 60
numbers = itertools.count()


def events(folder):
    """One call: a read of about 4 KB, a command, an edit or a fetch, in turn."""
    n = next(numbers)
    path = f"{folder}/src/module_{n}.py"
    text = "".join(f"def function_{n}_{line}(value):\n    return value + {line}\n" for line in range(80))
    tool, arguments, response = [
        ("Read", {"file_path": path}, {"type": "text", "file": {"content": text}}),
        ("Bash", {"command": f"pytest -q tests/test_{n}.py 2>&1 | tail"}, {"stdout": text, "stderr": ""}),
        ("Edit", {"file_path": path, "old_string": text[:200], "new_string": text[:300]}, {"filePath": path}),
        ("WebFetch", {"url": f"https://docs.example.com/{n}"}, {"result": text}),
    ][n % 4]
    call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": f"use_{n}"}
    ended = {**call, "tool_response": response}
    each = {"PreToolUse": call, "PostToolUse": ended, "PostToolBatch": {"tool_calls": [ended]}}
    common = {"session_id": "benchmark", "cwd": str(folder), "permission_mode": "default"}
    return {name: json.dumps({"hook_event_name": name, **common, **each[name]}).encode() for name in each}


def timed(command, event=b"", expected=b""):
    start = time.perf_counter()
    done = subprocess.run(command, input=event, capture_output=True, check=True)
    elapsed = (time.perf_counter() - start) * 1000
    assert done.stdout == expected, done.stdout
    return elapsed


def measure(title, folder, hook):
    samples = {"python -c pass": []}
    for _ in range(SAMPLES):
        samples["python -c pass"].append(timed([sys.executable, "-c", "pass"]))
        for name, event in events(folder).items():
            samples.setdefault(name, []).append(timed(hook, event, b"{}\n"))
    print(title)
    for name, times in samples.items():
        ratio = p50(times) / p50(samples["python -c pass"])
        print(f"  {name:16} p50 {p50(times):6.1f} ms   p99 {p99(times):6.1f} ms   {ratio:4.1f} x")


def first_call(title, folder, hook):
    for socket in folder.glob(".runlatch/hooks/*.sock"):
        socket.unlink()
    first, *rest = (timed(hook, event, b"{}\n") for event in events(folder).values())
    print(f"{title}: {first:.0f} ms, then {rest[0]:.0f} ms")


def main():
    with tempfile.TemporaryDirectory() as name:  # the worker ends when its socket goes
        folder = Path(name)
        config = folder / "runlatch.yaml"
        list(install.install(folder, config, ["claude-code"], None))
        hook = ["sh", "-c", install.command(config, "claude-code")]
        first_call("The event that starts the worker", folder, hook)
        measure("A new session", folder, hook)
        worker = Worker(config)
        for _ in range(LONG_RUN):
            for event in events(folder).values():
                assert worker.answer(event, "claude-code", None) == (0, b"{}\n")
        worker.close()
        first_call(f"The event that starts a worker after {LONG_RUN:,} calls", folder, hook)
        measure(f"After {LONG_RUN:,} calls", folder, hook)


if __name__ == "__main__":
    main()
