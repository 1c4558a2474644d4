"""How many fsyncs 32 concurrent writers need, and whether any of them starves.

Each case runs on this disk, and again with 5 ms added to each sync, as on a slow one.
"""

import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import load_guard, p50, p99, payment_submit, writer

from runlatch.store import flusher

WRITERS, CALLS = 32, 150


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


def main():
    real = flusher._sync
    print(f"{'':32}{'syncs a call':>13}{'calls/s':>9}{'p50 ms':>8}{'p99 ms':>8}{'max ms':>8}")
    for delay in (0, 0.005):
        for name, drive, one_run in (
            ("threads, 32 runs", with_threads, False),
            ("threads, one run", with_threads, True),
            ("tasks, 32 runs", with_tasks, False),
        ):
            syncs = []

            def counted(descriptor, syncs=syncs, delay=delay):
                syncs.append(real(descriptor))
                if delay:
                    time.sleep(delay)

            with tempfile.TemporaryDirectory() as folder, load_guard(Path(folder)) as guard:
                flusher._sync, start = counted, time.perf_counter()
                times = [seconds * 1000 for seconds in drive(guard, one_run)]
                rate = len(times) / (time.perf_counter() - start)
                flusher._sync = real
            label = f"{name}, {'slow' if delay else 'this'} disk"
            print(
                f"{label:32}{len(syncs) / len(times):13.3f}{rate:9.0f}"
                f"{p50(times):8.1f}{p99(times):8.1f}{max(times):8.1f}"
            )


if __name__ == "__main__":
    main()
