"""A shortcut for the commonest step: a plain read, in a run that only this process is using.

The step is decided on the cached state with no lock, and committed as one INSERT that checks, in its own
transaction, all that the step assumed: the chain has not moved, nothing that concerns the call is
suspended, and the tenant's series are the same. Any other step, and one whose INSERT is refused, takes
the locks and makes the same checks there.
"""

from collections.abc import Callable, Sequence

from runlatch.store.base import Row, Statement, Transaction

# Such an INSERT leaves the run's row alone, which the `run_heads` view makes up for. This bounds the lag.
LEASE = 60_000
# A wrong guess costs a reload of the run, so none is made for this long after another process wrote.
SHARED_FOR = 10_000

# NULL for `at` breaks a constraint, as does an id that is taken.
APPEND = (
    "INSERT INTO records (id, at, kind, tool, body, marks, head, calls, flights) VALUES (?1,"
    " (SELECT ?2 FROM runs r JOIN tenants t ON t.name = r.tenant"
    " WHERE r.key = ?10 AND r.unsealed = 1 AND t.epoch = ?11"
    " AND (NOT EXISTS (SELECT 1 FROM suspensions s WHERE s.tenant = t.name)"
    " OR NOT EXISTS (SELECT 1 FROM suspensions s WHERE s.tenant = t.name"
    " AND s.name IN ('tenant:', 'run:' || r.id, 'agent:' || r.agent, 'tool:' || ?4)))),"
    " ?3, ?4, ?5, ?6, ?7, ?8, ?9)"
)


class WrongGuess(Exception):
    """The store is not as the step assumed, so the step starts again."""


class Guess:
    """A transaction that begins only if the step turns out to need one."""

    results: list[list[Row]]
    __slots__ = ("_assumed", "_begin", "begun", "now", "results")

    def __init__(self, now: int, assumed: Row, begin: Callable[[], Transaction]) -> None:
        self.now, self._assumed, self._begin = now, assumed, begin
        self.begun: Transaction | None = None

    def _real(self) -> Transaction:
        if self.begun is None:
            self.begun = self._begin()
            self.results = self.begun.results
            if self.results != [[self._assumed]]:
                raise WrongGuess
        return self.begun

    def read(self, *statements: Statement) -> list[list[Row]]:
        return self._real().read(*statements)

    def expect(self, statement: Statement) -> None:
        """An embedded store has no round trip to save."""

    def commit(self, writes: Sequence[Statement], durable: bool) -> None:
        self._real().commit(writes, durable)

    def rollback(self) -> None:
        if self.begun is not None:
            self.begun.rollback()
