"""Pays invoices at the example service under seeded faults, and counts the payments there.

    python benchmarks/faults.py [--faults 1000] [--seed 1]

Each invoice meets one fault on its first try, and perhaps another on a retry. Every try is a process of
its own, in a new run, often under a new id. Two controls show that the count can fail: tries with no
guard, and the one kill that only a declared identity survives. Exits with 1 if anything else goes wrong.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from runlatch import AlreadyDone, Guard, NotExecuted, OutcomeUnknown, Unavailable
from runlatch.config.load import load_config
from runlatch.core.lifecycle import HAPPENED, UNSETTLED
from runlatch.core.records import Actor
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.ledger import ListLedger
from runlatch.engine.operator.operations import Reconcile
from runlatch.store.sqlite import SqliteStore

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "payments"
sys.path.insert(0, str(EXAMPLE))

from client import Client  # noqa: E402

DEADLINE = 1.5
CONFIG = """
tools:
  identity:
    identity: [invoice]
    deadline: &deadline 1500ms
    ledger: &ledger
      {audience: "https://payments.example", scopes: ["payments:write"], resource: "invoices/{invoice}",
       max_changes: 1, reversible: false, rollback_owner: treasury, evidence: {location: /payments}}
  idempotent: {retry: idempotent, idempotency_argument: key, deadline: *deadline}
  read_back: {deadline: *deadline, ledger: *ledger}
  look_up: {deadline: *deadline}
  plain: {deadline: *deadline}
"""
TOOLS = ("identity", "idempotent", "read_back", "look_up", "plain")
READ_BACK = ("identity", "read_back")
NETWORK = ("lose-request", "lose-reply", "late-request", "late-reply")
CALL_STEPS = ("before-admit", "in-admit", "after-admit", "sent", "replied", "in-settle", "after-settle")
LOOK_UP_STEPS = ("looked", "in-found", "after-found")
DONE, FAILED, UNKNOWN, CRASHED = 0, 10, 11, 12


class Fault(NamedTuple):
    kind: str  # network, cancel or kill
    step: str


class Case(NamedTuple):
    invoice: str
    tool: str
    faults: tuple[Fault, ...]
    named: tuple[bool, ...]  # whether each try comes under an id of its own
    guarded: bool = True
    first_try: int = 0


def last_step(tool):
    """After it the guard has handed over a success, so it cannot tell a retry from a second order."""
    return "after-found" if tool in READ_BACK else "after-settle"


def faults_of(tool, retrying):
    looks = tool in READ_BACK or (retrying and tool == "look_up")
    steps = CALL_STEPS + (LOOK_UP_STEPS if looks else ())
    kills = [step for step in steps if tool == "identity" or step != last_step(tool)]
    return [
        *(Fault("network", step) for step in NETWORK * 2),
        *(Fault("cancel", step) for step in steps),
        *(Fault("kill", step) for step in kills),
    ]


def plan(count, seed):
    rng, cases = random.Random(seed), []
    pairs = [(tool, fault) for tool in TOOLS for fault in faults_of(tool, False)]
    while len(cases) < count:  # every pair comes up before any comes again
        for tool, fault in rng.sample(pairs, len(pairs))[: count - len(cases)]:
            more = rng.choices(faults_of(tool, True), k=rng.choice((0, 1, 2)))
            named = tuple(rng.random() < 0.4 for _ in range(8))
            cases.append(Case(f"inv-{len(cases)}", tool, (fault, *more), named))
    return cases


def controls():
    unnamed = (False,) * 8
    return [
        Case("control-unguarded", "plain", (Fault("network", "lose-reply"),), unnamed, guarded=False),
        *(Case(f"control-{tool}", tool, (Fault("kill", last_step(tool)),), unnamed) for tool in TOOLS[1:]),
    ]


class Stepped:
    """Passes everything on to an engine, a store or a transaction, and tells of each step."""

    def __init__(self, inner, attempt):
        self.inner, self.attempt = inner, attempt

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def admit(self, message):
        self.attempt.reach("before-admit")
        return self.during("admit", self.inner.admit, message)

    def settle(self, message):
        return self.during("found" if message.found else "settle", self.inner.settle, message)

    def during(self, phase, verb, message):
        self.attempt.phase = phase
        verdict = verb(message)
        self.attempt.reach(f"after-{phase}")
        return verdict

    def begin(self, *arguments):
        return Stepped(self.inner.begin(*arguments), self.attempt)

    def commit(self, writes, durable):
        self.inner.read(*writes)  # written, and not yet committed
        self.attempt.reach(f"in-{self.attempt.phase}")
        self.inner.commit([], durable)


class Attempt(Client):
    """One try, in a process of its own."""

    def __init__(self, url, config, log, fault=None):
        self.config, self.log, self.fault, self.phase, self.cancel = config, log, None, "", None
        super().__init__(url)
        self.fault = fault

    def fire(self):
        os.write(self.log, f"{self.fault.kind} {self.fault.step}\n".encode())
        fault, self.fault = self.fault, None
        return fault

    def reach(self, step):
        if self.fault is not None and self.fault.step == step:
            if self.fire().kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            self.cancel()

    def read_reply(self, connection):
        if self.phase != "paying":
            return super().read_reply(connection)
        self.reach("sent")
        if self.headers.get("X-Fault", "").startswith("late"):
            connection.sock.settimeout(0.05)
        content = super().read_reply(connection)
        self.reach("replied")
        return content

    def pay(self, **order):
        self.phase = "paying"
        if self.fault is not None and self.fault.kind == "network":
            self.headers["X-Fault"] = self.fire().step
        return super().pay(**order)

    def look_up(self, arguments, operation):
        self.phase = "looking"
        found = super().look_up(arguments, operation)
        self.reach("looked")
        return found

    def run(self, case, number):
        order = {"invoice": case.invoice, "beneficiary": "bene-2201", "amount": 45}
        store = Stepped(SqliteStore(self.config.store), self)
        guard = Guard(Stepped(LocalEngine(self.config, store=store), self))
        if case.tool in READ_BACK:
            guard.register(case.tool, credential=self.credential(self.write_token))
        if case.tool in (*READ_BACK, "look_up"):
            guard.register(case.tool, lookup=self.look_up)
        run = guard.run(agent="payments", run_id=f"{case.invoice}/{number}")
        name = f"call-{number}" if case.named[number % len(case.named)] else None
        self.headers["X-Not-After"] = str(time.time() + DEADLINE)  # set first, so never past the guard's own
        try:
            if not case.guarded:
                self.pay(**order)
            elif self.fault is not None and self.fault.kind == "cancel":
                asyncio.run(self.cancellable(run.acall(case.tool, order, self.pay, operation_id=name)))
            else:
                run.call(case.tool, order, self.pay, operation_id=name)
        except AlreadyDone:
            return DONE
        except OutcomeUnknown:
            return UNKNOWN
        except (OSError, NotExecuted, Unavailable, asyncio.CancelledError):
            return FAILED
        finally:
            store.close()
        return DONE

    async def cancellable(self, call):
        task, loop, cancelled = asyncio.ensure_future(call), asyncio.get_running_loop(), threading.Event()

        def cancel():
            loop.call_soon_threadsafe(lambda: (task.cancel(), cancelled.set()))
            cancelled.wait()

        self.cancel = cancel
        await task


def spawn(function, *arguments):
    if pid := os.fork():
        return pid
    try:
        signal.alarm(300)
        os._exit(function(*arguments))
    except BaseException:
        traceback.print_exc()
        os._exit(CRASHED)


def agent(case, url, config, log):
    """Retries at once, and again past the deadline, until it is told that the invoice is paid."""
    faults, waited = list(case.faults), False
    for number in range(case.first_try, case.first_try + 8):
        fault = faults.pop(0) if faults else None
        child = spawn(lambda fault=fault, n=number: Attempt(url, config, log, fault).run(case, n))
        result = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if result not in (FAILED, UNKNOWN, -signal.SIGKILL):
            return DONE if result == DONE else CRASHED
        if result == UNKNOWN and waited:
            break
        if waited := result == UNKNOWN:
            time.sleep(DEADLINE)
    return UNKNOWN


def run_all(cases, at_once, *shared):
    results, running, waiting = {}, {}, list(reversed(cases))
    while waiting or running:
        while waiting and len(running) < at_once:
            case = waiting.pop()
            running[spawn(agent, case, *shared)] = case
        pid, status = os.wait()
        results[running.pop(pid).invoice] = os.waitstatus_to_exitcode(status)
    return results


def ledger_by_invoice(engine):
    found, query = {}, ListLedger(limit=1000)
    while True:
        page = engine.query(query)
        for entry in page.entries:
            found.setdefault(entry.run.partition("/")[0], []).append(entry)
        if page.next is None:
            return found
        query.before = page.next


def campaign(cases, at_once, url, folder):
    Path(folder, "runlatch.yaml").write_text(CONFIG, encoding="utf-8")
    config = load_config(Path(folder, "runlatch.yaml"))
    engine = LocalEngine(config)
    log = os.open(Path(folder, "fired"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    told = run_all(cases, at_once, url, config, log)
    fired = Counter(line.split()[0] for line in Path(folder, "fired").read_text().splitlines())
    time.sleep(DEADLINE)
    client, ledger, listed, wrong = Client(url), ledger_by_invoice(engine), [], []
    paid = Counter(payment["invoice"] for payment in client.payments())
    for case in cases:
        entries = ledger.get(case.invoice, [])
        unsettled = [each.operation for each in entries if each.outcome in UNSETTLED]
        done = {each.operation for each in entries if each.outcome in HAPPENED}
        if unsettled:
            listed.append(case)
        elif len(done) != paid[case.invoice]:
            wrong.append(f"{case}: the ledger has {len(done)}, and the service {paid[case.invoice]}")
        if told[case.invoice] not in (DONE, UNKNOWN) or (
            told[case.invoice] == DONE and not paid[case.invoice]
        ):
            wrong.append(f"{case}: its agent ended with {told[case.invoice]}")
        for operation in unsettled:  # a person looks at the service
            effect = "present" if client.payments(reference=operation) else "absent"
            engine.act(Reconcile(operation=operation, effect=effect), Actor(name="treasury"))
    left = [case._replace(faults=(), first_try=8) for case in cases if told[case.invoice] != DONE]
    run_all(left, at_once, url, config, log)
    run_all(extra := controls(), at_once, url, config, log)
    final = Counter(payment["invoice"] for payment in Client(url).payments())
    engine.close()
    return {
        "invoices": len(cases),
        "faultsFired": dict(fired),
        "settledWithoutAPerson": len(cases) - len(listed),
        "listedForAPerson": dict(Counter(case.tool for case in listed)),
        "paidTwice": [case for case in cases if final[case.invoice] > 1],
        "neverPaid": [case for case in cases if not final[case.invoice]],
        "wrong": wrong,
        "controls": {case.invoice.removeprefix("control-"): final[case.invoice] for case in extra},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000, help="invoices, each with at least one fault")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=12)
    options = parser.parse_args()
    command = [
        sys.executable,
        EXAMPLE / "service.py",
        "--port",
        "0",
        "--minutes",
        str(5 + options.faults / 20),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            with tempfile.TemporaryDirectory() as folder:
                url = service.stdout.readline().strip()
                report = campaign(plan(options.faults, options.seed), options.at_once, url, folder)
        finally:
            service.terminate()
    print(json.dumps(report, indent=2))
    return 1 if report["paidTwice"] or report["neverPaid"] or report["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
