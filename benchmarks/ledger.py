"""Times a page of the ledger on a million records, in many short runs and in a few long ones.

One real run is copied in SQL, because making a million records through the guard takes minutes.
"""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from timing import load_guard

from runlatch.engine.operator.ledger import ListLedger
from runlatch.store.schema import MAX_SEQ, SEQ_BITS

APART = 100  # milliseconds between the starts of two runs
FILTERS = [
    {},
    {"agent": "agent"},
    {"run": "copy-5"},
    {"tool": "unused"},
    {"disposition": "stop_scope"},
    {"disposition": "review_instruction"},
    {"outcome": "unsettled"},
    {"outcome": "partial"},
]


def copy_run(store, copies):
    with closing(sqlite3.connect(store)) as connection, connection:
        [(key,)] = connection.execute("SELECT key FROM runs WHERE id = 'first'")
        connection.execute(
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})"
            " INSERT INTO runs (key, tenant, id, agent, started_at, updated_at, seq)"
            f" SELECT key + i, tenant, 'copy-' || i, agent,"
            f" started_at + i * {APART}, updated_at + i * {APART}, seq"
            f" FROM n, runs WHERE key = {key}"
        )
        connection.execute(
            "INSERT INTO records (id, at, kind, tool, body)"
            f" SELECT r.key << {SEQ_BITS} | (x.id & {MAX_SEQ}), x.at + (r.key - {key}) * {APART},"
            f" kind, tool, body FROM runs r CROSS JOIN records x WHERE r.key > {key}"
            f" AND x.id BETWEEN {key << SEQ_BITS} AND {key << SEQ_BITS | MAX_SEQ}"
        )
        return connection.execute("SELECT count(*) FROM records").fetchone()[0]


def measure(runs, calls):
    config = "tools: {look: {effect: read}, pay: {effect: write}}"
    with tempfile.TemporaryDirectory() as folder, load_guard(Path(folder), config) as guard:
        run = guard.run(run_id="first")
        for number in range(calls):
            run.call("pay" if number % 2 else "look", {"number": number}, dict)
        print(f"{copy_run(guard.engine.tenant.config.store, runs - 1):,} records in {runs:,} runs")
        middle = guard.engine.query(ListLedger(limit=1)).entries[0].at + runs * APART // 2
        for filters in (*FILTERS, {"until": middle}):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                page = guard.engine.query(ListLedger(**filters))
                times.append((time.perf_counter() - start) * 1000)
            print(f"  {statistics.median(times):5.0f} ms  {len(page.entries):3} rows  {filters}")


if __name__ == "__main__":
    measure(200_000, 2)
    measure(100, 5000)
