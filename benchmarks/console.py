"""Times each page of the console over HTTP, on an SQLite store of a million records.

    python benchmarks/console.py [--records N] [--shape small|huge]

The store holds many small runs, or eight huge ones. The guard makes the first runs, and the rest are
copies of their rows under other ids and times. A copy is marked as sealed, so the sealer stays idle.
"""

import argparse
import itertools
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from timing import REFERENCE

from runlatch import Guard, Refused
from runlatch.config.load import load_config
from runlatch.core.records import Actor
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.evidence import Seal
from runlatch.store.schema import SEQ_BITS

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.server.serving import serving

SPAN = 6 * 86_400_000  # the store's history
HUGE_RUNS = 8
ROUNDS = 7


def play(guard, name, calls, is_stopped):
    """Reads with a payment among each ten. A stopped run is also blocked, and held."""
    with guard.run(agent=f"agent-{len(name)}", run_id=name) as run:

        def call(tool, **arguments):
            with suppress(Refused):
                run.call(tool, arguments, lambda **_: "ok")

        call("secret_read")
        for number in range(calls):
            if number % 10 == 0:
                call(
                    "payment_submit",
                    beneficiary_id=f"bene-{number % 7}",
                    amount=0.5,
                    invoice=f"{name}-{number}",
                )
            else:
                call("customer_enumeration", query=number)
            if is_stopped and number % 100 == 1:
                call("external_send")
        if is_stopped:
            call("customer_export", record_count=900)


def build(folder, shape, records):
    (folder / "runlatch.yaml").write_text(f"{REFERENCE}\napproval_ttl: 30d\n")
    config, clock = load_config(folder / "runlatch.yaml"), itertools.count(int(time.time() * 1000) - SPAN)
    with closing(LocalEngine(config, clock=lambda: next(clock))) as engine:
        if shape == "huge":
            play(Guard(engine), "run-0", records // HUGE_RUNS // 2, True)
        for number in range(20 if shape == "small" else 0):
            play(Guard(engine), f"run-{number}", 3, number % 10 == 0)
        engine.act(Seal(), Actor(name="benchmark"))
    with closing(sqlite3.connect(config.store)) as store, store:
        store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        [(runs, made)] = store.execute("SELECT count(*), sum(seq) FROM runs")
        copies = -(-records // made) - 1
        store.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY)")
        store.executemany("INSERT INTO copies VALUES (?)", [(n + 1,) for n in range(copies)])
        later, moved = f"+ n * {SPAN // (copies + 2)}", f"+ (n * {runs} << {SEQ_BITS})"
        renamed = "|| '.' || n"
        changes = {
            "runs": {"key": f"+ n * {runs}", "id": renamed},
            "snapshots": {"run_key": f"+ n * {runs}"},
            "records": {"id": moved},
            "signals": {"id": "+ NULL", "record": moved, "run": renamed},
            "requests": {"id": renamed, "record": moved, "run": renamed},
            "operations": {"id": renamed, "run": renamed},
        }
        for table, changed in changes.items():
            names = [row[1] for row in store.execute(f"PRAGMA table_info({table})")]
            changed |= {name: later for name in names if name == "at" or name.endswith("_at")}
            columns = ", ".join(f"t.{name} {changed.get(name, '')}" for name in names)
            store.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table}")
            store.execute(f"INSERT INTO {table} SELECT {columns} FROM copies CROSS JOIN original t")
            store.execute("DROP TABLE original")
        [(request,)] = store.execute("SELECT id FROM requests ORDER BY record LIMIT 1")
        return request, *store.execute("SELECT count(*), sum(seq) FROM runs").fetchone()


def measure(shape, records):
    with tempfile.TemporaryDirectory() as scratch:
        request, runs, made = build(Path(scratch), shape, records)
        print(f"\n{made:,} records in {runs:,} runs\n{'page':42}{'first':>8}{'median':>8}{'most':>8}  ms")
        pages = [
            *("/", "/live", "/requests", "/requests?status=expired", f"/requests/{request}"),
            *("/runs", "/runs?status=paused", "/run?id=run-0", f"/run?id=run-0&at={made // runs}"),
            *(
                "/audit",
                "/audit?text=nowhere",
                "/audit?show=held",
                "/audit?rule=none",
                "/audit?from=2999-01-01",
                "/audit?tool=none",
            ),
            *(
                "/ledger",
                "/ledger?outcome=held",
                "/ledger?tool=none",
                "/ledger?from=2999-01-01",
                "/incidents",
                "/kill",
            ),
            *("/policies", "/evidence"),
        ]
        with serving(scratch) as server, closing(server.signed_in("alice", "admin")) as client:
            for page in pages:
                took = []
                for _ in range(ROUNDS):
                    start = time.perf_counter()
                    client.get(page).raise_for_status()
                    took.append((time.perf_counter() - start) * 1000)
                print(f"{page:42}{took[0]:8.0f}{statistics.median(took):8.0f}{max(took):8.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--shape", choices=("small", "huge"))
    options = parser.parse_args()
    for shape in [options.shape] if options.shape else ["small", "huge"]:
        measure(shape, options.records)
