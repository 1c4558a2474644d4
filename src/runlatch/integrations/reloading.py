"""An engine that follows its configuration, for the doors that outlive an edit to it."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from runlatch.config.load import load_config
from runlatch.config.settings import Config
from runlatch.core.errors import ConfigError
from runlatch.core.records import Actor
from runlatch.engine.protocol import Act, Admit, Check, Export, Open, Query, Read, Reading, Settle, Verdict
from runlatch.sdk.guard import open_engine

T = TypeVar("T")

_SETTLED_AFTER = 2 * 10**9  # nanoseconds; sooner, a second edit may leave a file's time as it is
_VARIABLE = re.compile(rb"\$\{(\w+)")


def stamp(path: str | Path) -> tuple[int, int, int] | None:
    """A file's number, time of change and size."""
    try:
        found = os.stat(path)  # noqa: PTH116 - it is on the path of every call
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size


def _texts(config: Config) -> object:
    """The files of a configuration, and the variables that they name."""
    texts = [file.read_bytes() if file.exists() else b"" for file in config.files]
    names = {b"RUNLATCH_TOKEN", *(name for text in texts for name in _VARIABLE.findall(text))}
    return texts, {name: os.environ.get(name.decode()) for name in names}


def _store_file(config: Config) -> int | None:
    found = stamp(config.store)
    return found and found[0]


class LiveEngine:
    """Implements `Engine`, under the configuration that was loaded last. Safe across threads.

    While the files are at fault, `reload` and `follow` raise, and calls under way can still be settled.
    """

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._config = load_config(path)
        self._engine = open_engine(self._config)
        self._store_file = _store_file(self._config)
        self._texts: object = None
        self._stamps: list[tuple[str, object]] = []

    def follow(self) -> Config:
        """`reload`, for a process whose environment stays as it is. It costs one `stat` a file."""
        stamps = self._stamps
        for file, known in stamps:
            if stamp(file) != known:
                return self.reload()
        return self._config if stamps else self.reload()

    def reload(self) -> Config:
        """Takes up any change to the files, their variables or the store's file."""
        with self._lock:
            self._stamps = []
            while True:
                settled = time.time_ns() - _SETTLED_AFTER
                stamps = {str(file): stamp(file) for file in self._config.files}
                texts, is_same_store = _texts(self._config), _store_file(self._config) == self._store_file
                if texts == self._texts and is_same_store:
                    break
                # The texts are read first, so a file that changes as it is loaded is loaded again.
                config, self._texts = load_config(self._path), None
                if config != self._config or not is_same_store:
                    self._replace(config)
                self._texts = texts
            if all(found and found[1] < settled for found in stamps.values()):
                self._stamps = list(stamps.items())
            return self._config

    def _replace(self, config: Config) -> None:
        if self._config.store == config.store == ":memory:":
            raise ConfigError(
                f"{config.files[0]} has changed, and a store in memory would be lost. Undo that, or restart."
            )
        old, self._engine = self._engine, open_engine(config)
        self._config, self._store_file = config, _store_file(config)
        old.close()

    def open(self, message: Open) -> Verdict:
        return self._engine.open(message)

    def admit(self, message: Admit) -> Verdict:
        return self._engine.admit(message)

    def settle(self, message: Settle) -> Verdict:
        return self._engine.settle(message)

    def check(self, message: Check) -> Verdict:
        return self._engine.check(message)

    def read(self, message: Read) -> Reading:
        return self._engine.read(message)

    def act(self, message: Act[T], actor: Actor) -> T:
        return self._engine.act(message, actor)

    def query(self, message: Query[T]) -> T:
        return self._engine.query(message)

    def export(
        self, message: Export, progress: Callable[[int, int], None] = lambda *_: None
    ) -> Iterator[bytes]:
        return self._engine.export(message, progress)

    def close(self) -> None:
        self._engine.close()
