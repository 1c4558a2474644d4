"""The engine on a store that this process reaches itself."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec

from runlatch.config.settings import Config
from runlatch.core.errors import ConfigError, InputError, Unavailable
from runlatch.core.observe import Observer
from runlatch.core.program import Faults, Program
from runlatch.core.records import Actor
from runlatch.core.values import canonical
from runlatch.engine import admission, checks, settlement
from runlatch.engine.gates import check_name
from runlatch.engine.keys import pinned_keys
from runlatch.engine.protocol import (
    Act,
    Admit,
    Check,
    Export,
    Open,
    Query,
    Read,
    Reading,
    RunRef,
    Settle,
    Verdict,
)
from runlatch.engine.series import register
from runlatch.engine.tenant import Tenant
from runlatch.store.base import Statement, Store, transaction
from runlatch.store.opening import open_store

T = TypeVar("T")


class LocalEngine:
    """Implements `Engine`. Engines of several tenants or configurations may share a `store`."""

    def __init__(
        self, config: Config, *, clock: Callable[[], int] | None = None, store: Store | None = None
    ) -> None:
        try:
            program = Program(config.rulebook)
        except Faults as faults:
            raise ConfigError(*str(faults).splitlines()) from None
        self._own_store = None
        if store is None:
            refuse_lost_store(config)
            store = self._own_store = open_store(config.store, clock)
        try:
            keys = pinned_keys(store, config.rulebook.tenant, config.key_file)
            self.tenant = Tenant(config, program, store, keys)
            _keep_rulebook(self.tenant)
            register(store, self.tenant.name, program.shared_series)
            if config.notify:
                from runlatch.engine.notify.outbox import Outbox

                self.tenant.outbox = Outbox(self.tenant)
        except BaseException:
            if self._own_store is not None:
                self._own_store.close()
            raise
        self._observer = Observer(program, keys.digest)
        self._has_input_rules = bool(program.plan("input").sections)

    def open(self, message: Open) -> Verdict:
        check_name("A run's id", message.run.id)
        return self._watched(message.run, None, checks.open_run(self.tenant, self._observer, message))

    def admit(self, message: Admit) -> Verdict:
        run = message.run
        _check_names(run, message.tool, message.step, message.operation_id)
        # A door that never opens its runs must not skip the input gate.
        if self._has_input_rules and not self.tenant.runs.get(run.id).state.prompts:
            opened = self.open(Open(run=run))
            if not opened.passed and opened.seq:
                return opened
        verdict = admission.admit(self.tenant, self._observer, message)
        return self._watched(run, message.tool, verdict) if verdict.matches else verdict

    def settle(self, message: Settle) -> Verdict:
        _check_names(message.run, message.tool, message.step, message.operation_id, message.operation)
        if message.found is not None:
            return settlement.look_up(self.tenant, self._observer, message)
        verdict = settlement.settle(self.tenant, self._observer, message)
        return self._watched(message.run, message.tool, verdict) if verdict.matches else verdict

    def check(self, message: Check) -> Verdict:
        _check_names(message.run, message.step)
        return self._watched(message.run, None, checks.check(self.tenant, self._observer, message))

    def read(self, message: Read) -> Reading:
        _check_names(message.run, message.request, message.operation)
        return checks.read(self.tenant, message)

    def act(self, message: Act[T], actor: Actor) -> T:
        from runlatch.engine.operator.attempts import once  # an agent's process never loads these
        from runlatch.engine.operator.catalog import ACTS

        check_name("An operator's name", actor.name)
        act = _validated(message)
        return once(self.tenant, act, lambda: ACTS[type(act)](self.tenant, act, actor))  # type: ignore[no-any-return]

    def query(self, message: Query[T]) -> T:
        from runlatch.engine.operator.catalog import QUERIES

        return QUERIES[type(message)](self.tenant, _validated(message))  # type: ignore[no-any-return]

    def export(
        self, message: Export, progress: Callable[[int, int], None] = lambda *_: None
    ) -> Iterator[bytes]:
        from runlatch.engine.export import export_bundle

        return export_bundle(self.tenant, _validated(message), progress)

    def close(self) -> None:
        if self.tenant.outbox is not None:
            self.tenant.outbox.close()
        if self._own_store is not None:
            self._own_store.close()

    def _watched(self, run: RunRef, tool: str | None, verdict: Verdict) -> Verdict:
        if verdict.matches and verdict.seq and self.tenant.program.rulebook.triggers:
            from runlatch.engine.operator.triggers import pull_triggers

            pull_triggers(self.tenant, run, tool, verdict.matches)
        return verdict


def _validated(message: T) -> T:
    """Holds a local message to the limits that one from the network meets as it is decoded."""
    try:
        return msgspec.json.decode(msgspec.json.encode(message), type=type(message))
    except UnicodeError:
        raise InputError(f"{type(message).__name__}: a name or a comment is not Unicode text.") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{type(message).__name__}: {error}") from None


def _check_names(run: RunRef, *names: str | None) -> None:
    try:
        _check_once(run.id, *names)
    except TypeError:
        raise InputError("The name of a run, tool, step or operation must be text.") from None


@lru_cache(maxsize=1024, typed=True)
def _check_once(run: str, *names: str | None) -> None:
    check_name("A run's id", run)
    for name in names:
        if name is not None:
            check_name("The name of a tool, step or operation", name)


def refuse_lost_store(config: Config) -> None:
    """A new store would start every limit from zero. A key is made only after its store, so it tells."""
    store, key = Path(config.store), config.key_file
    if store.is_absolute() and key == store.with_suffix(".key") and key.exists() and not store.exists():
        raise Unavailable(f"The store {store} is missing. Restore it, or delete {key} to start afresh.")


def _keep_rulebook(tenant: Tenant) -> None:
    """Stores the rulebook by its hash, and holds each published policy version to its first content."""
    name, program = tenant.name, tenant.program
    if tenant.store.query("SELECT 1 FROM configs WHERE tenant = ? AND hash = ?", (name, program.hash)):
        return
    select = ("SELECT id, version, hash FROM published_policies WHERE tenant = ?", (name,))
    with transaction(tenant.store, [(f"configs:{name}", True)], [select]) as begun:
        published = {(policy, version): content for policy, version, content in begun.results[0]}
        row = (name, program.hash, begun.now, canonical(program.rulebook))
        writes: list[Statement] = [("INSERT INTO configs VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row)]
        for policy in program.rulebook.policies:
            known = published.get((policy.id, policy.version))
            if known not in (None, policy.hash):
                raise ConfigError(
                    f"Policy {policy.id} {policy.version} is published, and its content has changed since. "
                    "Give it a new version."
                )
            if known is None and policy.status == "published":
                insert = "INSERT INTO published_policies VALUES (?, ?, ?, ?)"
                writes.append((insert, (name, policy.id, policy.version, policy.hash)))
        begun.commit(writes, durable=True)
    tenant.store.flush()
