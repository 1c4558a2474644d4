"""Takes each step: lock, read, ask the core, write. Everything that changes a run goes through here."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from runlatch.config.settings import Config
from runlatch.core.errors import Unavailable
from runlatch.core.program import Program
from runlatch.core.records import Call
from runlatch.core.series import Series
from runlatch.core.state import RunState
from runlatch.core.values import encode
from runlatch.engine.guess import LEASE, SHARED_FOR, Guess, WrongGuess
from runlatch.engine.keys import Keys
from runlatch.engine.runs import WAS_SEALED, CachedRun, RunCache
from runlatch.engine.series import SELECT_ROW, Catalog
from runlatch.engine.step import NOTHING, Needs, Step, read_suspension
from runlatch.store.base import LOCK_TIMEOUT, Lock, Statement, Store, Transaction

if TYPE_CHECKING:
    from runlatch.engine.notify.outbox import Outbox

T = TypeVar("T")

# The suspensions are read here, in each decision's own transaction, and are never cached.
_HEAD = (
    "SELECT t.epoch, coalesce(r.key, 0), coalesce(r.seq, 0), coalesce(r.head, ''),"
    " CASE WHEN EXISTS (SELECT 1 FROM suspensions s WHERE s.tenant = t.name) THEN"
    " (SELECT s.body FROM suspensions s WHERE s.tenant = t.name AND s.name IN"
    " ('tenant:', 'run:' || ?, 'agent:' || coalesce(r.agent, ?), 'tool:' || ?) ORDER BY s.at LIMIT 1) END"
    " FROM tenants t LEFT JOIN run_heads r ON r.tenant = t.name AND r.id = ? WHERE t.name = ?"
)
_OPERATION = "SELECT body FROM operations WHERE tenant = ? AND id = ?"
_TWINS = "SELECT body FROM operations WHERE tenant = ? AND twin = ?"
_ATTEMPT = "SELECT reply FROM attempts WHERE tenant = ? AND id = ?"


class Tenant:
    """One tenant's configuration on one store."""

    def __init__(self, config: Config, program: Program, store: Store, keys: Keys) -> None:
        self.config, self.program, self.store, self.keys = config, program, store, keys
        self.name = program.rulebook.tenant
        self.lock = f"tenant:{self.name}"
        self.outbox: Outbox | None = None
        self.runs = RunCache(program.run_sequences)
        self.catalog = Catalog(-1, [(series.name(), encode(series)) for series in program.shared_series])

    def step(
        self,
        run: str,
        work: Callable[[Step], T],
        plan: Callable[[RunState], Needs] = lambda _: NOTHING,
        *,
        agent: str = "",
        attempt: str = "",
        reply: Callable[[bytes], T] | None = None,
    ) -> T:
        """Does `work` in one transaction. `plan` says what it needs, from the best state known so far.

        Where the state under the lock changes the plan, the step starts again with the right locks.
        """
        cached = self.runs.get(run)
        if not cached.lock.acquire(True, LOCK_TIMEOUT):
            raise Unavailable(f"The store cannot be used: run {run} is locked.")
        try:
            epoch = self.catalog.epoch  # before the plan, which rests on it: another thread may reload it
            needs = plan(cached.state)
            if needs.plain and not attempt and (guess := self._guess(cached, needs, epoch)) is not None:
                step = Step(self, cached, guess)
                try:
                    result = work(step)
                    step.commit(epoch)
                except WrongGuess:
                    guess.rollback()
                    cached.forget()
                    cached.shared_until = guess.now + SHARED_FOR
                    step, result = self._locked(cached, work, plan, agent, attempt, reply)
                finally:
                    if guess.begun is not None:
                        guess.rollback()
            else:
                step, result = self._locked(cached, work, plan, agent, attempt, reply, needs)
        except BaseException:
            cached.forget()  # it may hold records that were never committed
            raise
        finally:
            cached.lock.release()
        if step.durable:
            self.store.flush()
        for action in step.afterwards:
            action()
        return result

    def _locked(
        self,
        cached: CachedRun,
        work: Callable[[Step], T],
        plan: Callable[[RunState], Needs],
        agent: str,
        attempt: str,
        reply: Callable[[bytes], T] | None,
        needs: Needs | None = None,
    ) -> tuple[Step, T]:
        while True:
            needs = needs or plan(cached.state)
            transaction = self._begin(cached, agent, needs, attempt)
            try:
                [(epoch, key, seq, head, suspension)], *results = transaction.results
                if attempt and (replies := results.pop()) and reply is not None:
                    step = Step(self, cached, transaction)
                    step.durable = True  # the first try may have died before its sync
                    return step, reply(replies[0][0])
                if epoch != self.catalog.epoch:
                    self.catalog = Catalog.load(transaction, self.name)
                if head != cached.state.head or key != cached.key:
                    if cached.key:
                        cached.shared_until = transaction.now + SHARED_FOR
                    cached.catch_up(transaction, self.name, key, seq, head)
                if (wanted := plan(cached.state)) != needs:
                    needs = wanted
                    continue
                step = Step(self, cached, transaction)
                if suspension is not None:
                    step.suspension = read_suspension(suspension)
                if results:
                    step.take(needs, results)
                result = work(step)
                if attempt and step.writes and step.replayable:
                    row = (self.name, f"{cached.state.run}\n{attempt}", step.now, encode(result))
                    step.writes.append(("INSERT INTO attempts VALUES (?, ?, ?, ?)", row))
                step.commit(epoch)
                return step, result
            finally:
                transaction.rollback()

    def _guess(self, cached: CachedRun, needs: Needs, epoch: int) -> Guess | None:
        state = cached.state
        if needs.rows or state.requests or not self.store.embedded:
            return None
        now = self.store.now()
        if now < cached.shared_until or not 0 <= now - cached.written_at < LEASE:
            return None
        assumed = (epoch, cached.key, state.seq, state.head, None)
        return Guess(now, assumed, lambda: self._begin(cached, "", needs, ""))

    def _begin(self, cached: CachedRun, agent: str, needs: Needs, attempt: str) -> Transaction:
        """Locks in one order everywhere: the tenant, the run, the call, the operation, the series."""
        name, run = self.name, cached.state.run
        locks: list[Lock] = [(self.lock, needs.exclusive), (f"run:{name}:{run}", True)]
        reads: list[Statement] = [(_HEAD, (run, agent, needs.tool, run, name))]
        if needs.digest:
            locks.append((f"call:{needs.digest}", True))
        if needs.operation:
            locks.append((f"operation:{name}:{needs.operation}", True))
            reads.append((_OPERATION, (name, needs.operation)))
        if needs.twins:
            reads.append((_TWINS, (name, needs.digest)))
        if needs.rows:
            locks += [(f"series:{name}:{row}", True) for row in sorted(needs.rows)]
            reads += [(SELECT_ROW, (name, row)) for row in needs.rows]
        if attempt:
            reads.append((_ATTEMPT, (name, f"{run}\n{attempt}")))
        if self.store.embedded:  # it has no round trip to save
            return self.store.begin(locks, reads)
        expected = cached.news(name)
        if not cached.key:
            expected.append((WAS_SEALED, (name, run)))
        if self.catalog.epoch < 0:
            expected += Catalog.reads(name)
        return self.store.begin(locks, reads, expected)

    def rows_for(
        self, agent: str, principal: str | None, call: Call | None, read: list[Series]
    ) -> dict[str, Series] | None:
        """The series rows that a call feeds, and those that its rules read."""
        catalog = self.catalog
        if not catalog.names:
            return None
        fed = catalog.fed_by(call) if call is not None else []
        return {catalog.row_name(series, agent, principal, call): series for series in (*fed, *read)}
