"""The tenants that a server holds, and their reload."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from runlatch.config.load import load_config
from runlatch.config.settings import Config
from runlatch.core.errors import ConfigError, RunlatchError
from runlatch.engine.local import LocalEngine, refuse_lost_store
from runlatch.sdk.address import is_server
from runlatch.server.credentials import tenant_hint
from runlatch.server.lanes import Lane
from runlatch.server.settings import Settings
from runlatch.store.base import Store
from runlatch.store.opening import open_store

RETRY_AFTER = 5.0  # seconds; the cause of a fault may be a file that is not watched, or the store

Stamps = dict[Path, tuple[int, ...] | None]


class Lanes(NamedTuple):
    """Each store has its own, so one that hangs delays no other, and no kill queues behind agents."""

    agents: Lane
    operators: Lane
    credentials: Lane


class Hosted(NamedTuple):
    """One tenant under one configuration. A reload replaces it whole."""

    engine: LocalEngine
    lanes: Lanes

    @property
    def name(self) -> str:
        return self.engine.tenant.name

    @property
    def config(self) -> Config:
        return self.engine.tenant.config


def check_servable(config: Config) -> Config:
    if is_server(config.store):
        cause = "its store is a server. Give the configuration that the server itself loads"
    elif config.store == ":memory:":
        cause = "a store in memory cannot keep tokens. Name a file or a PostgreSQL database"
    else:
        return config
    raise ConfigError(f"{config.files[0]}: {cause}.")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Tenants:
    """Any thread may look tenants up, and one may `reload`. Raises unless every file loads at the start."""

    def __init__(self, settings: Settings) -> None:
        self._folder = Path(settings.tenants).absolute() if settings.tenants else None
        self._file = Path(settings.config or os.environ.get("RUNLATCH_CONFIG") or "runlatch.yaml")
        self._stores: dict[str, tuple[Store, Lanes]] = {}
        self._by_file: dict[Path, Hosted] = {}
        self._parts: set[Path] = set()  # baselines and policies, which are no tenants
        self.by_hint: dict[str, Hosted] = {}
        self.faults: dict[Path, RunlatchError] = {}
        self._loaded: Stamps = {}
        self._seen, self._retry_at = self._stamps(), 0.0
        self._load()
        if self.faults or not self.by_hint:
            self.close()
            errors = list(self.faults.values())
            if len(errors) == 1:
                raise errors[0]
            none = f"{settings.tenants}: there is no NAME.yaml or NAME/runlatch.yaml in this folder."
            raise ConfigError(*(map(str, errors) if errors else [none]))

    def all(self) -> list[Hosted]:
        return list(self.by_hint.values())

    def get(self, name: str) -> Hosted | None:
        return self.by_hint.get(tenant_hint(name))

    def is_stale(self, hosted: Hosted) -> bool:
        """Whether its files now hold something that would not load."""
        return any(self._by_file.get(path) is hosted for path in self.faults)

    def reload(self) -> bool:
        """Loads what has changed, and has then stood still since the last call: half a file may be valid."""
        previous, self._seen = self._seen, self._stamps()
        is_due = self._seen != self._loaded or (self.faults and time.monotonic() > self._retry_at)
        if not is_due or self._seen != previous:
            return False
        before = self.by_hint, list(map(str, self.faults.values()))
        self._load()
        return before != (self.by_hint, list(map(str, self.faults.values())))

    def _files(self) -> list[Path]:
        if self._folder is None:
            return [self._file]
        found = (path for each in ("*.yaml", "*.yml", "*/runlatch.yaml") for path in self._folder.glob(each))
        return sorted(path for path in found if not path.relative_to(self._folder).parts[0].startswith("."))

    def _stamps(self) -> Stamps:
        read = (path for hosted in self._by_file.values() for path in hosted.config.files)
        return {path: _stamp(path) for path in (*self._files(), *read)}

    def _unchanged(self, path: Path) -> Config | None:
        if (hosted := self._by_file.get(path)) is None or path in self.faults:
            return None
        is_same = all(self._loaded.get(file) == self._seen[file] for file in hosted.config.files)
        return hosted.config if is_same and all(map(self._seen.get, hosted.config.files)) else None

    def _load(self) -> None:
        configs: dict[Path, Config] = {}
        faults: dict[Path, RunlatchError] = {}
        for path in self._files():
            try:
                configs[path] = self._unchanged(path) or load_config(path)
            except RunlatchError as error:
                faults[path] = error
        if self._by_file and self._stamps() != self._seen:  # it was written to meanwhile
            return
        self._loaded, self._retry_at = self._seen, time.monotonic() + RETRY_AFTER
        self._parts |= {path.resolve() for config in configs.values() for path in config.files[1:]}
        kept = {path: self._by_file[path] for path in (*configs, *faults) if path in self._by_file}
        for path, config in configs.items():
            if path in kept or path.resolve() not in self._parts:
                try:
                    kept[path] = self._host(path, config, kept)
                except RunlatchError as error:
                    faults[path] = error
        self.faults = {p: error for p, error in faults.items() if p in kept or p.resolve() not in self._parts}
        replaced = [hosted for path, hosted in self._by_file.items() if kept.get(path) is not hosted]
        self._by_file = kept
        self.by_hint = {tenant_hint(hosted.name): hosted for hosted in kept.values()}
        for hosted in replaced:
            hosted.engine.close()  # the store stays open, so a request that is under way finishes

    def _host(self, path: Path, config: Config, others: dict[Path, Hosted]) -> Hosted:
        name, old = config.rulebook.tenant, others.get(path)
        if old is not None and old.config == config:
            return old
        check_servable(config)
        if old is not None and (old.name, old.config.store) != (name, config.store):
            raise ConfigError(
                f"{path}: another tenant or store starts every limit afresh, so it needs a restart."
            )
        for other, hosted in others.items():
            if other != path and hosted.name == name:
                raise ConfigError(f"{path}: {other.name} is tenant {name} too. Give each its own `tenant:`.")
        if config.store not in self._stores:
            refuse_lost_store(config)
            self._stores[config.store] = open_store(config.store), Lanes(Lane(32), Lane(8), Lane(4))
        store, lanes = self._stores[config.store]
        return Hosted(LocalEngine(config, store=store), lanes)

    def close(self) -> None:
        for hosted in self._by_file.values():
            hosted.engine.close()
        for store, lanes in self._stores.values():
            for lane in lanes:
                lane.close()
            store.close()
