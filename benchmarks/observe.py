"""Times provenance: marking results of each shape and size, and tracing a call as a run grows.

Usage: python benchmarks/observe.py

A result's yardstick is `json.loads` on that result as JSON, which is how it travels.
"""

import json
import random
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import yaml

from runlatch.core.provenance import Memory, Prober, Source, mark_result
from runlatch.core.rulebook import Tool

KEY = bytes(range(32))
READ = Tool(effect="read")
SENSITIVE = Tool(effect="read", labels=("sensitive",))
MEGABYTE = 1_000_000

rng = random.Random(7)
WORDS = ["".join(rng.choices("etaoinshrdlucmfwypvbgk", k=rng.randint(2, 10))) for _ in range(20_000)]
ZIPF = [1 / rank for rank in range(1, len(WORDS) + 1)]


def seconds(work: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(work, number=number, repeat=5)) / number


def prose(size: int) -> str:
    words = rng.choices(WORDS, ZIPF, k=size // 5)
    sentences = (" ".join(words[at : at + 14]).capitalize() + "." for at in range(0, len(words), 14))
    return "\n".join(sentences)[:size]


def records(size: int) -> list[dict[str, Any]]:
    text = prose(size)
    return [
        {
            "id": f"T-{at}",
            "email": f"{rng.choice(WORDS)}@example.com",
            "amount": rng.randint(100, 99_999) / 100,
            "status": "open",
            "body": text[at : at + 100],
        }
        for at in range(0, size, 200)
    ]


def log(size: int) -> str:
    line = "2027-01-02T14:{:02}:{:02}Z INFO request {:016x} served /api/orders/{} in {}ms\n"
    numbers = (60, 60, 2**64, 10**6, 900)
    return "".join(line.format(*map(rng.randrange, numbers)) for _ in range(size // 84))


SHAPES: dict[str, Callable[[int], Any]] = {
    "records": records,
    "records as JSON text": lambda size: json.dumps(records(size)),
    "records as a Python repr": lambda size: repr(records(size)),
    "records as YAML": lambda size: yaml.dump(records(size), Dumper=yaml.CSafeDumper),
    "prose": prose,
    "accented prose": lambda size: prose(size).replace("ea", "éa"),
    "a log of unique ids": log,
}


def results() -> None:
    small = {"id": "T-1042", "status": "open", "owner": "ann"}
    print(f"a result of three fields: {seconds(partial(mark_result, KEY, READ, small), 5000) * 1e6:.1f} µs\n")
    print(f"{'':26}{'1 MB':>9}{'json.loads':>12}{'ratio':>7}{'labelled':>10}{'4 MB / 1 MB':>13}{'marks':>9}")
    for name, make in SHAPES.items():
        result = make(MEGABYTE)
        loads = seconds(partial(json.loads, json.dumps(result)))
        one = seconds(partial(mark_result, KEY, READ, result))
        labelled = seconds(partial(mark_result, KEY, SENSITIVE, result))
        four = seconds(partial(mark_result, KEY, READ, make(4 * MEGABYTE)))
        print(
            f"{name:26}{one * 1e3:6.1f} ms{loads * 1e3:9.2f} ms{one / loads:7.0f}{labelled / loads:10.0f}"
            f"{four / one:13.1f}{len(mark_result(KEY, READ, result)) // 1000:6} kB"
        )


def traces() -> None:
    prober = Prober(KEY, Tool(targets=("to",)), "send", ())
    probe = prober.probe({"to": "stranger@example.net"}, (), False)
    assert probe is not None

    def load(marked: list[tuple[Source, bytes]]) -> Memory:
        memory = Memory()
        for source, marks in marked:
            memory.add(source, marks)
        assert memory.trace(probe).provenance == "mixed"
        return memory

    print(f"\n{'results in the run':26}{'load and trace':>16}{'a later trace':>16}")
    for count in (50, 5000, 100_000):
        marked = [
            (Source("untrusted", seq, "read"), mark_result(KEY, READ, {"id": seq, "note": f"see T-{seq}"}))
            for seq in range(count)
        ]
        fresh, later = seconds(partial(load, marked)), seconds(partial(load(marked).trace, probe), 500)
        print(f"{count:<26,}{fresh * 1e3:13.2f} ms{later * 1e6:13.1f} µs")


if __name__ == "__main__":
    results()
    traces()
