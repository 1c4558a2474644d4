"""Holds the engine to its promises: 100,000 simulated steps and 200 real `kill -9`s on each store.

python benchmarks/simulation.py [FIRST_SEED]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.postgres import database
from tests.simulation.campaigns import kill_repeatedly, simulate

SEEDS, STEPS, KILLS = 40, 2500, 200


def main(first_seed):
    for store, address in (("SQLite", lambda: None), ("PostgreSQL", database)):
        seen = Counter()
        for seed in range(first_seed, first_seed + SEEDS):
            print(f"{store}, seed {seed}", end="\r", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder:
                seen += simulate(seed, STEPS, Path(folder), address())
        with tempfile.TemporaryDirectory() as folder:
            paid = kill_repeatedly(first_seed, KILLS, Path(folder), address())
        print(
            f"{store}: {SEEDS * STEPS:,} steps and {KILLS} kills (among {paid:,} payments) broke no promise."
        )
        print("  " + ", ".join(f"{name} {count:,}" for name, count in seen.most_common()), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
