"""The simulation and the `kill -9` campaign on either store, at any length."""

import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from contextlib import contextmanager, suppress
from io import BytesIO

import psycopg

from runlatch import Guard, Refused
from runlatch.engine.inspection import inspect_store
from runlatch.engine.operator.evidence import ListSigningKeys
from runlatch.engine.protocol import Export
from runlatch.evidence.notes import parse_keys
from runlatch.evidence.verify import verify
from tests.simulation.faults import MARKER
from tests.simulation.world import World
from tests.support import make_guard


@contextmanager
def full_disk(store):
    """SQLite's own limit on the file's size gives the error of a full disk."""
    with store.writing:
        writer = store._writer
        [(pages,)] = writer.execute("PRAGMA page_count")
        writer.execute(f"PRAGMA max_page_count = {pages}")
    try:
        yield
    finally:
        writer.execute("PRAGMA max_page_count = 1073741823")


def dropping_connections(address):
    @contextmanager
    def dropped(store):
        """Ends the step's connection between its reads and its commit."""
        begin = store.begin

        def begin_then_drop(*arguments):
            transaction = begin(*arguments)
            with psycopg.connect(address, autocommit=True) as other:
                other.execute(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                    " WHERE datname = current_database() AND state = 'idle in transaction'"
                )
            return transaction

        store.begin = begin_then_drop
        try:
            yield
        finally:
            del store.begin

    return dropped


def check_evidence(engine):
    """Every record of the store follows from those before it, and a bundle of all of them verifies."""
    assert inspect_store(engine.tenant).faults == []
    bundle = b"".join(engine.export(Export(since=0)))
    verify(BytesIO(bundle), parse_keys(engine.query(ListSigningKeys())[0]))


def simulate(seed, steps, folder, postgres=None):
    """Returns how often each decision and fault occurred."""
    disrupt = dropping_connections(postgres) if postgres else full_disk
    world = World(seed, folder, postgres or str(folder / "store.db"), disrupt)
    try:
        world.play(steps)
        world.clock.now = world.model.latest + 1
        check_evidence(world.hosts[0].engine)
        assert not any(MARKER.encode() in path.read_bytes() for path in folder.glob("store.db*"))
    finally:
        world.close()
    return world.seen


PAYMENTS = """
    store: {store}
    tools:
      browse: {{effect: read, metadata: {{}}}}
      pay: {{identity: [invoice], metadata: {{run_fact_numeric_keys: [amount]}}}}
    windows: {{daily: {{period: 24h, per: agent}}}}
    rules:
      - {{id: budget, when: run.tools.pay.numericSums.amount > 450, decision: block}}
      - {{id: cap, when: windows.daily.tools.pay.numericSums.amount > 1000, decision: block}}
"""


def _pay_until_killed(folder, agent, seed, started):
    guard, chance = Guard.load(folder / "runlatch.yaml"), random.Random(seed)
    effects = os.open(folder / "effects", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    started.send(True)
    until = time.monotonic() + 60
    while time.monotonic() < until:
        run = guard.run(agent=agent, run_id=f"{agent}-{chance.randrange(3)}")

        def pay(invoice, amount, run=run):
            os.write(effects, f"{agent} {run.id} {invoice} {amount}\n".encode())

        for _ in range(chance.randrange(4)):
            run.call("browse", {}, dict)
        with suppress(Refused):
            run.call("pay", {"invoice": f"{agent}-{chance.randrange(60)}", "amount": 45}, pay)


def kill_repeatedly(seed, kills, folder, postgres=None):
    """Kills pairs of paying processes at random moments. Returns the number of payments that were made."""
    guard = make_guard(folder, PAYMENTS.format(store=postgres or "store.db"))
    chance, processes = random.Random(seed), multiprocessing.get_context("fork")
    for number in range(kills // 2):
        ready, started = processes.Pipe(duplex=False)
        jobs = [(folder, f"agent{number // 2}", chance.random(), started) for _ in range(2)]
        workers = [processes.Process(target=_pay_until_killed, args=job) for job in jobs]
        for worker in workers:
            worker.start()
        assert all(ready.poll(60) and ready.recv() for _ in workers)
        for worker in workers:
            time.sleep(chance.uniform(0.002, 0.04))
            worker.kill()
        for worker in workers:
            worker.join()
            assert worker.exitcode == -signal.SIGKILL
    payments = [line.split() for line in (folder / "effects").read_text().splitlines()]
    agents, runs, invoices = (Counter(payment[column] for payment in payments) for column in range(3))
    assert max(invoices.values()) == 1
    assert max(runs.values()) * 45 <= 450
    assert max(agents.values()) * 45 <= 1000
    check_evidence(guard.engine)
    guard.close()
    return len(payments)
