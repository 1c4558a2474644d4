"""The real engine on a store in memory, which stops nothing and keeps only what later runs need."""

from msgspec.structs import replace

from runlatch.config.settings import Config
from runlatch.core.records import Call
from runlatch.core.rulebook import Rulebook
from runlatch.engine.local import LocalEngine
from runlatch.engine.protocol import RunRef
from runlatch.engine.step import Needs, Step
from runlatch.store.base import Statement, write
from runlatch.store.schema import MAX_SEQ, record_id

_SWEEP_EVERY = 64  # runs


class Sandbox:
    """Only windows and sequences carry anything from one run to another."""

    def __init__(self, rulebook: Rulebook) -> None:
        self.now = 0
        config = Config(rulebook=replace(rulebook, shadow=True, triggers=()), store=":memory:")
        self.engine = LocalEngine(config, clock=lambda: self.now)
        self._tenant = self.engine.tenant
        self._has_identities = any(tool.identity for tool in rulebook.tools.values())
        self._current: str | None = None

    def enter(self, run: str, at: int) -> None:
        """Shows the engine this run's operations alone.

        In a live store a person settles an unknown outcome, and an identity belongs to one
        business. A recording shows neither, so one run's write never refuses another's.
        """
        self.now = at
        if run == self._current:
            return
        tenant, writes = self._tenant.name, list[Statement]()
        if not self._has_identities:
            writes.append(("DELETE FROM operations WHERE tenant = ? AND twin IS NULL", (tenant,)))
        move = "UPDATE operations SET tenant = ? WHERE tenant = ?"
        writes += [(move, (f"{tenant}/{self._current}", tenant)), (move, (tenant, f"{tenant}/{run}"))]
        write(self._tenant.store, [], writes)
        self._current = run

    def give_up(self, run: RunRef, call: Call) -> None:
        """Nothing will settle this call now. It still counts in its windows, but takes no room in them."""
        tenant = self._tenant
        if rows := tenant.rows_for(run.agent, run.principal, call, []):

            def work(step: Step) -> None:
                for series in rows.values():
                    step.row(series, call).move(call, "doubtful", self.now)

            tenant.step(run.id, work, lambda _: Needs(rows=rows))

    def forget(self, run: str) -> None:
        """Drops the current run, which has ended."""
        tenant = self._tenant
        key = tenant.runs.get(run).key
        tenant.runs.drop(run)
        writes: list[Statement] = [
            ("DELETE FROM records WHERE id BETWEEN ? AND ?", (record_id(key, 0), record_id(key, MAX_SEQ))),
            ("DELETE FROM snapshots WHERE run_key = ?", (key,)),
            ("DELETE FROM runs WHERE key = ?", (key,)),
            ("DELETE FROM operations WHERE tenant = ?", (tenant.name,)),
            ("DELETE FROM signals", ()),
            ("DELETE FROM incidents", ()),
        ]
        if key % _SWEEP_EVERY == 0:
            writes.append(("DELETE FROM series_rows WHERE expires_at < ?", (self.now,)))
        write(tenant.store, [], writes)
