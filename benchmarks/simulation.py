"""Holds the engine to its promises: 100,000 simulated steps and 200 real `kill -9`s on each store.

python benchmarks/simulation.py [SQLite | PostgreSQL]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.postgres import database
from tests.simulation.campaigns import kill_repeatedly, simulate

SEEDS, STEPS, KILLS = 40, 2500, 200
STORES = {"SQLite": lambda: None, "PostgreSQL": database}


def main(stores):
    for store in stores or STORES:
        seen, address = Counter(), STORES[store]
        for seed in range(SEEDS):
            print(f"{store}, seed {seed}", end="\r", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder:
                seen += simulate(seed, STEPS, Path(folder), address())
        with tempfile.TemporaryDirectory() as folder:
            paid = kill_repeatedly(0, KILLS, Path(folder), address())
        print(
            f"{store}: {SEEDS * STEPS:,} steps and {KILLS} kills (among {paid:,} payments) broke no promise."
        )
        print("  " + ", ".join(f"{name} {count:,}" for name, count in seen.most_common()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
