"""A guarded read and write beside the peers' and beside bare SQLite, interleaved in one process.

Installs the peers from PyPI into .venv-peers, and runs itself there.
"""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile
import venv
import warnings
from pathlib import Path

from timing import customer_enumeration, interleaved, load_guard, p50, p99, payment_submit, reader, writer

ROOT = Path(__file__).resolve().parent.parent
PEERS = ["ctrlrun==0.12.2", "agent-governance-toolkit-core==5.0.0", "edictum==0.19.0"]

CTRLRUN = """
schema: ctrlrun.policy/v2
actions:
  customer.enumerate: {decision: allow}
  payment.submit:
    effect: "payment:{invoice}"
    rules:
      - {when: {amount_gte: 0, amount_lte: 50000}, decision: allow}
      - {decision: approve}
"""
TOOLKIT = """
apiVersion: governance.toolkit/v1
name: chains
agents: ["*"]
default_action: allow
rules:
  - {name: secret, condition: "run.secrets > 0 and run.sends > 0", action: deny}
  - {name: export, condition: "run.enumerations > 0 and run.records >= 500", action: deny}
  - {name: split, condition: "run.payments >= 10 and run.total >= 4000 and run.largest <= 500", action: deny}
"""
EDICTUM = """
apiVersion: edictum/v1
kind: Ruleset
metadata: {name: chains}
defaults: {mode: enforce}
rules:
  - id: large
    type: pre
    tool: payment_submit
    when: {args.amount: {gt: 500}}
    then: {action: block, message: too large}
"""


def runlatch_cases(folder, stack):
    guard = load_guard(folder / "runlatch")
    stack.enter_context(guard.run(agent="bench"))
    return reader(guard.tool(customer_enumeration)), writer(guard.tool(payment_submit))


def ctrlrun_cases(folder, stack):
    import ctrlrun

    (folder / "ctrlrun.yaml").write_text(CTRLRUN)
    control = ctrlrun.Control.from_file(folder / "ctrlrun.yaml")
    stack.enter_context(ctrlrun.context(agent="bench"))
    read = ctrlrun.protect("customer.enumerate", control=control)(customer_enumeration)
    write = ctrlrun.protect("payment.submit", effect="payment:{invoice}", control=control)(payment_submit)
    return reader(read), writer(write, amount=1)  # it takes whole cents


def toolkit_case(folder):
    from agentmesh.governance import govern
    from agentmesh.governance.audit import AuditLog
    from agentmesh.governance.audit_backends import FileAuditSink

    tool = govern(lambda action, query, run: customer_enumeration(query), policy=TOOLKIT)
    # Its `audit_file` setting is not wired to anything, so the sink is attached by hand.
    tool._audit = AuditLog(sink=FileAuditSink(folder / "toolkit.jsonl", os.urandom(32)))
    facts = dict.fromkeys(("secrets", "sends", "records", "payments", "total", "largest"), 0)
    return reader(lambda query: tool(action="read", query=query, run={**facts, "enumerations": 1}))


def edictum_case(folder, stack):
    from edictum import Edictum
    from edictum.audit import FileAuditSink

    guard = Edictum.from_yaml_string(EDICTUM, audit_sink=FileAuditSink(folder / "edictum.jsonl"))
    loop = stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
    # It allows 200 calls in a session.
    return reader(
        lambda query: loop.run_until_complete(
            guard.run(
                "customer_enumeration", {"query": query}, customer_enumeration, session_id=str(query // 100)
            )
        )
    )


def floor_cases(folder):
    """Two bare commits of a 400-byte row; for a write, the first is synced."""
    database = sqlite3.connect(folder / "floor.db", isolation_level=None)
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t (body BLOB)")
    log = os.open(folder / "floor.db-wal", os.O_RDWR)

    def commits(sync):
        database.execute("INSERT INTO t VALUES (?)", (bytes(400),))
        if sync:
            getattr(os, "fdatasync", os.fsync)(log)
        database.execute("INSERT INTO t VALUES (?)", (bytes(400),))

    return lambda: commits(False), lambda: commits(True)


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, cases = Path(name), {}
        for who, (read, write) in {
            "runlatch": runlatch_cases(folder, stack),
            "ctrlrun": ctrlrun_cases(folder, stack),
            "bare SQLite": floor_cases(folder),
        }.items():
            cases["read", who], cases["write", who] = read, write
        cases["read", "toolkit"], cases["read", "edictum"] = toolkit_case(folder), edictum_case(folder, stack)
        samples = interleaved(cases)
    print(f"{'':20}{'p50 µs':>9}{'p99 µs':>9}{'mean µs':>9}   p50 against runlatch")
    for (kind, who), times in sorted(samples.items(), key=lambda item: item[0][0]):
        ratio = p50(times) / p50(samples[kind, "runlatch"])
        mean = sum(times) / len(times)
        print(f"{kind:6}{who:14}{p50(times):9.0f}{p99(times):9.0f}{mean:9.0f}{ratio:10.2f}x")


if __name__ == "__main__":
    home = ROOT / ".venv-peers"
    if Path(sys.prefix) == home:
        main()
    else:
        python = home / "bin" / "python"
        if not (home / "ready").exists():
            venv.create(home, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "-q", "-e", ROOT, *PEERS], check=True)
            (home / "ready").touch()
        sys.exit(subprocess.run([python, __file__]).returncode)
