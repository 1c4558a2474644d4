"""How many fsyncs 32 concurrent writers need, and whether any of them starves.

Each case runs on this disk, and again with 5 ms added to each sync, as on a slow one.
"""

import asyncio
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from timing import REFERENCE, load_guard, p50, p99, payment_submit, writer

from runlatch.store import flusher
from tests.server.serving import serving

WRITERS, CALLS = 32, 150

# Counts the syncs inside a server's process.
COUNTER = """
import time
from runlatch.store import flusher

log, real = open({log!r}, "ab", buffering=0), flusher._sync

def counted(descriptor):
    real(descriptor)
    log.write(b".")
    if {delay}:
        time.sleep({delay})

flusher._sync = counted
"""


def with_threads(guard, one_run):
    def work(number):
        with guard.run(agent="bench", run_id="shared" if one_run else None):
            write, times = writer(guard.tool(payment_submit)), []
            for _ in range(CALLS):
                start = time.perf_counter()
                write()
                times.append(time.perf_counter() - start)
        return times

    with ThreadPoolExecutor(WRITERS) as pool:
        return [each for times in pool.map(work, range(WRITERS)) for each in times]


def with_tasks(guard, one_run):
    async def submit(beneficiary_id, amount, invoice):
        return payment_submit(beneficiary_id, amount, invoice)

    async def work(times):
        async with guard.run(agent="bench", run_id="shared" if one_run else None):
            write = writer(guard.tool("payment_submit")(submit))
            for _ in range(CALLS):
                start = time.perf_counter()
                await write()
                times.append(time.perf_counter() - start)

    async def all_of_them():
        times = []
        await asyncio.gather(*(work(times) for _ in range(WRITERS)))
        return times

    return asyncio.run(all_of_them())


@contextmanager
def in_process(folder, delay):
    real, syncs = flusher._sync, []

    def counted(descriptor):
        syncs.append(real(descriptor))
        if delay:
            time.sleep(delay)

    with load_guard(folder) as guard:
        flusher._sync = counted
        try:
            yield guard, syncs.__len__
        finally:
            flusher._sync = real


@contextmanager
def on_a_server(folder, delay):
    (folder / "sitecustomize.py").write_text(COUNTER.format(log=str(folder / "syncs"), delay=delay))
    with (
        serving(folder, REFERENCE, env={"PYTHONPATH": str(folder)}) as server,
        server.guard("bench") as guard,
    ):
        yield guard, lambda: (folder / "syncs").stat().st_size


def main():
    print(f"{'':32}{'syncs a call':>13}{'calls/s':>9}{'p50 ms':>8}{'p99 ms':>8}{'max ms':>8}")
    for delay in (0, 0.005):
        for name, place, drive, one_run in (
            ("threads, 32 runs", in_process, with_threads, False),
            ("threads, one run", in_process, with_threads, True),
            ("tasks, 32 runs", in_process, with_tasks, False),
            ("a server, 32 runs", on_a_server, with_threads, False),
        ):
            with tempfile.TemporaryDirectory() as folder, place(Path(folder), delay) as (guard, syncs):
                start = time.perf_counter()
                times = [seconds * 1000 for seconds in drive(guard, one_run)]
                rate, share = len(times) / (time.perf_counter() - start), syncs() / len(times)
            label = f"{name}, {'slow' if delay else 'this'} disk"
            print(f"{label:32}{share:13.3f}{rate:9.0f}{p50(times):8.1f}{p99(times):8.1f}{max(times):8.1f}")


if __name__ == "__main__":
    main()
