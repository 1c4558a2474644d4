"""Whether a call costs the same as a run, a window, the store and the rulebook grow.

The run is grown by real calls. The window is filled through the engine's own window code, over a day of
buckets and without records. The store is grown by copying a real run's records and operations.
"""

import os
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path

from timing import (
    REFERENCE,
    customer_enumeration,
    interleaved,
    load_guard,
    p50,
    payment_submit,
    reader,
    writer,
)

from runlatch.core.records import Call
from runlatch.engine.series import SeriesRow
from runlatch.store.base import write
from runlatch.store.schema import SEQ_BITS

WINDOW = """
windows: {daily: {period: 24h, per: agent}}
rules: [{id: cap, when: windows.daily.tools.payment_submit.numericSums.amount > 1000000, decision: block}]
"""


def calls_of(guard, stack):
    stack.enter_context(guard)
    stack.enter_context(guard.run(agent="bench"))
    return reader(guard.tool(customer_enumeration)), writer(guard.tool(payment_submit))


def long_run(folder, stack):
    read, pay = calls_of(load_guard(folder), stack)
    for number in range(100_000):
        (read if number % 10 else pay)()
    return read, pay


def unsettled_run(folder, stack):
    guard = load_guard(folder)
    stack.enter_context(guard)
    run = stack.enter_context(guard.run(agent="bench"))
    for tool, caller in (("customer_enumeration", reader), ("payment_submit", writer)):
        start = caller(lambda tool=tool, **arguments: run.admit(tool, arguments))
        for _ in range(2500):
            start()
    return reader(guard.tool(customer_enumeration)), writer(guard.tool(payment_submit))


def full_window(folder, stack):
    guard = load_guard(folder, REFERENCE + WINDOW)
    tenant, calls = guard.engine.tenant, 1_000_000
    [series], now = tenant.program.shared_series, tenant.store.now()
    start = now - series.period
    row = SeriesRow(tenant.name, tenant.catalog.row_name(series, "bench", None, None), series, None, start)
    call = Call(tool="payment_submit", key="payment_submit", digest="", operation="op")
    call.numbers = {"amount": Decimal("0.01")}
    for number in range(calls):
        at = start + number * series.period // calls
        row.roll(at, lambda _: [[]])
        row.move(call, "confirmed", at)
    write(tenant.store, [], list(row.writes(now)))
    return calls_of(guard, stack)


def large_store(folder, stack):
    with ExitStack() as first:
        read, pay = calls_of(load_guard(folder), first)
        for number in range(249):
            (read if number % 4 else pay)()
    with closing(sqlite3.connect(folder / ".runlatch" / "runlatch.db")) as database:
        database.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000;
            CREATE TEMP TABLE sample AS SELECT * FROM records;
            CREATE TEMP TABLE writes AS SELECT * FROM operations;
            WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
            INSERT INTO runs (key, tenant, id, agent, started_at, updated_at)
            SELECT i, 'default', 'run-' || i, 'bench', 0, 0 FROM n;
            INSERT INTO records (id, at, kind, tool, body, marks)
            SELECT x.id + ((r.key - 1) << {SEQ_BITS}), at, kind, tool, body, marks
            FROM runs r CROSS JOIN sample x WHERE r.key > 1;
            INSERT INTO operations SELECT x.tenant, 'op_' || lower(hex(randomblob(12))), r.id, x.status,
            twin, read_back_by, changed_at, body FROM runs r CROSS JOIN writes x WHERE r.key > 1;
        """)
        assert database.execute("SELECT count(*) FROM records").fetchone()[0] >= 5_000_000
    with (folder / ".runlatch" / "runlatch.db").open("r+b") as file:
        os.fsync(file.fileno())  # or writing it back would slow the timed syncs
    return calls_of(load_guard(folder), stack)


def many_rules(folder, stack):
    """Five rules for each of 200 tools, among them the two that are timed."""
    others = [f"tool_{number}" for number in range(195)]
    declared = "".join(f"  {name}: {{metadata: {{run_fact_numeric_keys: [amount]}}}}\n" for name in others)
    names = [
        *others,
        "secret_read",
        "external_send",
        "customer_export",
        "customer_enumeration",
        "payment_submit",
    ]
    shapes = [
        "run.tools.{0}.calls > 10000000",
        "run.tools.{0}.calls > 20000000 and run.tools.{0}.calls < 30000000",
        "action.tool == '{0}' and agent == 'intern'",
        "action.tool == '{0}' and run.tools.secret_read.calls > 3",
        "run.unreviewed.{0}.calls > 10000000",
    ]
    conditions = [shape.format(name) for name in names for shape in shapes][3:]
    rules = "".join(
        f'  - {{id: r{n}, when: "{when}", decision: block}}\n' for n, when in enumerate(conditions)
    )
    guard = load_guard(folder, REFERENCE.replace("tools:\n", f"tools:\n{declared}") + f"rules:\n{rules}")
    assert sum(len(policy.rules) for policy in guard.engine.tenant.program.rulebook.policies) == 1000
    return calls_of(guard, stack)


CASES = {
    "run": ("100,000 calls in the run", long_run, REFERENCE),
    "unconfirmed": ("5,000 unconfirmed calls in the run", unsettled_run, REFERENCE),
    "window": ("a million calls in the window", full_window, REFERENCE + WINDOW),
    "store": ("five million records in the store", large_store, REFERENCE),
    "rules": ("1,000 rules over 200 tools", many_rules, REFERENCE),
}


def main(names):
    print(f"{'p50, µs':36}{'read':>7}{'small':>7}{'ratio':>7}{'write':>9}{'small':>7}{'ratio':>7}")
    for name in names or CASES:
        title, grow, small = CASES[name]
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            large = grow(Path(folder, "large"), stack)
            base = calls_of(load_guard(Path(folder, "small"), small), stack)
            times = interleaved(dict(enumerate((large[0], base[0], large[1], base[1]))), rounds=20)
            read, read_base, pay, pay_base = map(p50, times.values())
        print(
            f"{title:36}{read:7.0f}{read_base:7.0f}{read / read_base:7.2f}"
            f"{pay:9.0f}{pay_base:7.0f}{pay / pay_base:7.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
