"""Times sealing, export, verification and the store's check, each in its own process, with its peak memory.

    python benchmarks/evidence.py --records 100000 1000000

The real engine makes the records: reads, and payments under a run's budget and a window.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from runlatch import Guard

CONFIG = """
tools:
  look: {effect: read, trusted: true, metadata: {}}
  pay: {metadata: {run_fact_arg_keys: [payee], run_fact_numeric_keys: [amount]}}
windows:
  daily: {period: 24h, per: agent}
chains:
  - {template: budget, tool: pay, field: amount, max_total: 100000000}
  - {template: budget, id: reads, tool: look, max_calls: 100000000}
rules:
  - {id: daily-cap, when: windows.daily.tools.pay.numericSums.amount > 100000000, decision: block}
"""
COMMANDS = {
    "seal": "evidence checkpoint",
    "export": "evidence export --since 2000-01-01 -o bundle.zip",
    "verify": "evidence verify bundle.zip --key key.txt --report report.html",
    "check": "store check",
}


def fill(folder: Path, records: int, calls: int) -> int:
    """A run leaves two records for each call, one at its start and one at its end."""
    runs = max(records // (2 * calls + 2), 1)
    (folder / "runlatch.yaml").write_text(CONFIG, encoding="utf-8")
    with Guard.load(folder / "runlatch.yaml") as guard:
        for _ in range(runs):
            with guard.run(agent="clerk") as run:
                for call in range(calls):
                    if call % 4:
                        run.call("look", {"page": call}, lambda page: "ok")
                    else:
                        run.call("pay", {"payee": f"bene-{call % 50}", "amount": 12.5}, lambda **_: "ok")
    return runs * (2 * calls + 2)


def measure(folder: Path, command: str, output: str = os.devnull) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of processor time, and megabytes. Progress bars go to the terminal."""
    started = time.perf_counter()
    with (folder / output).open("wb") as stdout:
        process = subprocess.Popen(
            [Path(sys.executable).with_name("runlatch"), *command.split()], cwd=folder, stdout=stdout
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"runlatch {command} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--calls", type=int, default=49, help="in each run")
    options = parser.parse_args()
    for wanted in options.records:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # A child's peak starts from its parent's size, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                records = pool.submit(fill, folder, wanted, options.calls).result()
            measure(folder, "evidence key", "key.txt")
            print(f"{records:,} records, {options.calls:,} calls in a run")
            for title, command in COMMANDS.items():
                seconds, busy, peak = measure(folder, command)
                each = f"{busy / records * 1e6:5.1f} µs of processor a record"
                print(f"  {title:7}{seconds:7.1f} s  {each}  {peak:4.0f} MB", flush=True)
            print(f"  bundle {(folder / 'bundle.zip').stat().st_size / 1e6:7.1f} MB")


if __name__ == "__main__":
    main()
