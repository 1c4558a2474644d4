"""A call on a throwaway PostgreSQL on loopback: its latency, and what it costs the database."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import psycopg
from timing import (
    REFERENCE,
    customer_enumeration,
    interleaved,
    load_guard,
    p50,
    p99,
    payment_submit,
    reader,
    writer,
)

from tests.postgres import Postgres

WINDOW = """
windows: {daily: {period: 24h, per: tenant}}
rules: [{id: cap, when: windows.daily.tools.payment_submit.numericSums.amount > 1000000, decision: block}]
"""
ROUNDS, CALLS, WARM_UP = 20, 100, 3


def usage(database):
    """The processor time of the database's sessions in µs, its log's position, and its size."""
    sessions = (
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    pids = [pid for (pid,) in database.execute(sessions)]
    processor = sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1000
    sizes = "SELECT pg_current_wal_insert_lsn() - '0/0', pg_database_size(current_database())"
    return processor, *map(int, database.execute(sizes).fetchone())


def main():
    print(
        f"{'for each call':24}{'p50 µs':>8}{'p99 µs':>8}"
        f"{'database µs':>13}{'log bytes':>11}{'stored bytes':>14}"
    )
    with Postgres() as server, tempfile.TemporaryDirectory() as folder:
        for name, make, tool, more in (
            ("read", reader, customer_enumeration, ""),
            ("write", writer, payment_submit, ""),
            ("write with a window", writer, payment_submit, WINDOW),
        ):
            address = server.database()
            guard = load_guard(Path(folder), f"store: {address}\n{REFERENCE}{more}")
            with guard, guard.run(agent="bench"), psycopg.connect(address, autocommit=True) as database:
                before = usage(database)
                [times] = interleaved({name: make(guard.tool(tool))}, ROUNDS, CALLS).values()
                calls = (ROUNDS + WARM_UP) * CALLS
                processor, log, size = ((b - a) / calls for a, b in zip(before, usage(database), strict=True))
            print(f"{name:24}{p50(times):8.0f}{p99(times):8.0f}{processor:13.0f}{log:11.0f}{size:14.0f}")


if __name__ == "__main__":
    main()
