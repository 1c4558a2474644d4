"""What the call benchmarks share: the two tools, and interleaved timing."""

import itertools
import statistics
import time
from pathlib import Path

from runlatch import Guard

REFERENCE = (Path(__file__).parent / "reference.yaml").read_text()
numbers = itertools.count()


def customer_enumeration(query):
    return {"id": f"cust-{query}", "name": "Ada Lovelace", "orders": 3}


def payment_submit(beneficiary_id, amount, invoice):
    return {"id": f"pay-{invoice}", "status": "accepted"}


def reader(tool):
    return lambda: tool(query=next(numbers))


def writer(tool, amount=0.01):
    """Small amounts, so that no limit is reached however long it runs."""
    return lambda: tool(beneficiary_id=f"bene-{next(numbers) % 7}", amount=amount, invoice=next(numbers))


def load_guard(folder, text=REFERENCE):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "runlatch.yaml").write_text(text)
    return Guard.load(folder / "runlatch.yaml")


def interleaved(cases, rounds=30, calls=100):
    """Microseconds for each call of each case. The cases take turns, so that they share any noise."""
    samples = {name: [] for name in cases}
    for round_number in range(-3, rounds):
        for name, call in cases.items():
            for _ in range(calls):
                start = time.perf_counter_ns()
                call()
                if round_number >= 0:
                    samples[name].append((time.perf_counter_ns() - start) / 1000)
    return samples


def p50(samples):
    return statistics.median(samples)


def p99(samples):
    return statistics.quantiles(samples, n=100)[98]
