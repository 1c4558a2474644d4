"""Drives real engines on one store at random, and holds every answer to the reference model.

The promises, and where each is checked:
1. Before, not after; 4. one approval for one call; 5. no blind retry; 7. deterministic: `Model.judge`.
2. Closed on failure: `_ask`, where a fault never gives a verdict.
3. No silent rule: `reload`.
6. No shadow copy: `FaultyTransaction.commit`.
"""

import random
import textwrap
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest

from runlatch.config.load import parse_config
from runlatch.core.errors import ConfigError, Denied, Unavailable
from runlatch.core.records import Actor
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.containment import Kill, Revive
from runlatch.engine.operator.operations import Reconcile
from runlatch.engine.operator.reviews import Answer
from runlatch.engine.operator.sweep import Sweep
from runlatch.engine.protocol import Admit, Read, RunRef, Settle
from runlatch.store.opening import open_store
from tests.simulation.faults import MARKER, FaultyStore
from tests.simulation.model import APPROVAL_TTL, DEADLINE, UNSETTLED, Call, Model, config
from tests.support import Clock

ALICE = Actor(name="alice")
ACTIONS = {
    "call": 44,
    "settle": 30,
    "answer": 7,
    "reconcile": 5,
    "tick": 4,
    "burst": 1,
    "kill": 1,
    "revive": 3,
    "crash": 1,
    "reload": 1,
    "sweep": 1,
    "new_run": 2,
}


class Host:
    """One process: its own connections, cache and configuration."""

    def __init__(self, world, budget, cap):
        self.budget, self.cap = budget, cap
        self.store = FaultyStore(open_store(world.address, world.clock))
        self.engine = LocalEngine(world.load(budget, cap), store=self.store)


class World:
    """Inside `disrupt(store)` the store really fails: its disk is full, or its connection drops."""

    def __init__(self, seed, folder, address, disrupt):
        self.random, self.folder, self.address, self.disrupt = random.Random(seed), folder, address, disrupt
        self.clock, self.model, self.seen = Clock(), Model(), Counter()
        self.model.latest = self.clock.now
        self.hosts = [Host(self, 300, 900) for _ in range(3)]
        self.runs = [(agent, f"{agent}-{number}") for agent in "ab" for number in range(2)]
        self.flights = []

    def load(self, budget, cap, **options):
        return parse_config(textwrap.dedent(config(self.address, budget, cap, **options)), self.folder)

    def play(self, steps):
        for action in self.random.choices(list(ACTIONS), list(ACTIONS.values()), k=steps):
            # Hosts take turns of several steps, so that caches are both warm and stale.
            if self.random.random() < 0.2:
                self.random.shuffle(self.hosts)
            getattr(self, action)(self.hosts[0])
            self._check_facts()

    def close(self):
        for host in self.hosts:
            host.store.close()

    def _check_facts(self):
        agent, run = self.random.choice(self.runs)
        tools = self.hosts[0].engine.read(Read(run=RunRef(id=run, agent=agent))).facts["tools"]
        found = {
            name: (tally["calls"], tally["numericSums"].get("amount", 0)) for name, tally in tools.items()
        }
        assert found == self.model.facts(run)

    def _ask(self, host, verb, message):
        """Sends a message, sometimes into a fault. None means that it failed and changed nothing."""
        fault = self.random.choices([None, "before", "after", "flush", "real"], [90, 3, 3, 2, 2])[0]
        if fault in ("after", "flush", "real"):
            message.attempt = uuid.UUID(int=self.random.getrandbits(128)).hex
        host.store.fault, host.store.struck = fault, False
        try:
            with self.disrupt(host.store.real) if fault == "real" else nullcontext():
                reply = verb(host.engine, message)
            assert not host.store.struck, "a fault struck, and the engine answered all the same"
            return reply
        except Unavailable:
            assert fault is not None
            self.seen[f"fault {fault}"] += 1
        finally:
            host.store.fault = None
        return None if fault == "before" else verb(host.engine, message)  # the same attempt, again

    def _some_call(self):
        if self.model.requests and self.random.random() < 0.3:
            return self.random.choice(list(self.model.requests))
        agent, run = self.random.choice(self.runs)
        tool = self.random.choices(["pay", "secret", "send", "browse"], [14, 1, 1, 4])[0]
        invoice = self.random.randrange(40)
        return Call(agent, run, tool, invoice, self.random.choice([10, 45, 90]) if tool == "pay" else 0)

    @staticmethod
    def _admission(call):
        arguments = {"invoice": call.invoice, "amount": call.amount, "memo": MARKER}
        return Admit(run=RunRef(id=call.run, agent=call.agent), tool=call.tool, arguments=arguments)

    def _judge(self, host, call, verdict):
        spends = call in self.model.requests and self.model.requests[call].approved
        operation = self.model.judge(call, verdict, host.budget, host.cap, self.clock.now)
        self.seen.update(verdict.reason_codes if operation is None else ["spent" if spends else "admitted"])
        if operation is not None:
            self.flights.append(operation)

    def call(self, host):
        call = self._some_call()
        if (verdict := self._ask(host, LocalEngine.admit, self._admission(call))) is not None:
            self._judge(host, call, verdict)

    def burst(self, host):
        """Calls from real threads, in one run, whose chain then gives their order."""
        first = self._some_call()
        calls = [Call(first.agent, first.run, "pay", self.random.randrange(4), 45) for _ in range(9)]
        hosts = self.hosts * 3
        with ThreadPoolExecutor(9) as pool:
            verdicts = list(
                pool.map(lambda host, call: host.engine.admit(self._admission(call)), hosts, calls)
            )
        for each, call, verdict in sorted(
            zip(hosts, calls, verdicts, strict=True), key=lambda row: row[2].seq
        ):
            self._judge(each, call, verdict)

    def settle(self, host):
        if not self.flights:
            return
        operation = self.flights.pop(self.random.choice([0, -1]))
        report = self.random.choices(["success", "error", "not_executed", "crash"], [14, 3, 2, 1])[0]
        if report == "crash":
            return
        call, result = operation.call, {"text": f"all is well, {MARKER}"} if report == "success" else None
        run = RunRef(id=call.run, agent=call.agent)
        message = Settle(run=run, tool=call.tool, ticket=operation.ticket, report=report, result=result)
        if (verdict := self._ask(host, LocalEngine.settle, message)) is not None:
            self.model.settle(operation, report, verdict, self.clock.now)

    def answer(self, host):
        if not self.model.requests:
            return
        call, request = self.random.choice(list(self.model.requests.items()))
        message = Answer(request=request.id, approved=self.random.random() < 0.8)
        if request.approved or request.expires_at <= self.clock.now:
            with pytest.raises(Denied):
                host.engine.act(message, ALICE)
        elif self._ask(host, lambda engine, message: engine.act(message, ALICE), message) is not None:
            request.approved, request.expires_at = True, self.clock.now + APPROVAL_TTL
            if not message.approved:
                del self.model.requests[call]
                self.model.rejected.add(call)

    def reconcile(self, host):
        unsettled = [
            each for each in self.model.operations if each.call.tool == "pay" and each.status in UNSETTLED
        ]
        if not unsettled:
            return
        operation, effect = (
            self.random.choice(unsettled),
            self.random.choice(["present", "absent", "partial"]),
        )
        message = Reconcile(operation=operation.id, effect=effect)
        may_land = operation.status == "in_flight" and self.clock.now < operation.admitted_at + DEADLINE
        if may_land and effect != "present":
            with pytest.raises(Denied):
                host.engine.act(message, ALICE)
        else:
            assert host.engine.act(message, ALICE) == effect
            self.model.move(operation, effect, self.clock.now)

    def tick(self, _):
        self.clock.advance(self.random.choice([1, 30, 200, 400, 1500, 4000, 4000, -20, -900, 90_000]))
        self.model.latest = max(self.model.latest, self.clock.now)

    def kill(self, host):
        """A kill, racing the approval of a request in its scope. No approval may outlive it."""
        call, scope = self._some_call(), self.random.choice(["agent", "run", "tool"])

        def approve():
            if call in self.model.requests:
                with suppress(Denied):
                    self.hosts[1].engine.act(
                        Answer(request=self.model.requests[call].id, approved=True), ALICE
                    )

        with ThreadPoolExecutor(1) as pool:
            approval = pool.submit(approve)
            host.engine.act(Kill(scope=scope, target=getattr(call, scope)), ALICE)
            approval.result()
        self.model.kill(scope, getattr(call, scope))

    def revive(self, host):
        for scope, target in sorted(self.model.suspended)[:1]:
            host.engine.act(Revive(scope=scope, target=target), ALICE)
            self.model.suspended.remove((scope, target))

    def crash(self, host):
        host.store.close()
        self.hosts[0] = Host(self, host.budget, host.cap)

    def reload(self, host):
        host.budget, host.cap = self.random.choice([200, 300]), self.random.choice([500, 900])
        with pytest.raises(ConfigError):
            self.load(host.budget, host.cap, fact="numericSum")
        host.engine = LocalEngine(self.load(host.budget, host.cap), store=host.store)

    def sweep(self, host):
        host.engine.act(Sweep(), ALICE)
        self.model.sweep(self.clock.now)

    def new_run(self, _):
        place = self.random.randrange(len(self.runs))
        agent = self.runs[place][0]
        self.runs[place] = (agent, f"{agent}-{self.random.getrandbits(40):x}")
