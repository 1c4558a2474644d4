"""What a worker does between requests. Each chore has a thread, so that a slow one delays no other."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from functools import partial

from runlatch.core.errors import RunlatchError
from runlatch.core.records import Actor
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.evidence import Seal
from runlatch.engine.operator.sweep import Sweep
from runlatch.server import credentials, logs
from runlatch.server.tenants import Tenants

RELOAD_EVERY = 0.5  # seconds
SWEEP_EVERY = 2.0

_SERVER = Actor(name="runlatch", authenticated=True)


def _seal(engine: LocalEngine) -> None:
    engine.act(Seal(), _SERVER)


def _sweep(engine: LocalEngine) -> None:
    engine.act(Sweep(), _SERVER)  # it also wakes the sender of notifications
    credentials.forget_sessions(engine.tenant)


class Background:
    """Every chore is safe to do in several workers and servers at once."""

    def __init__(self, tenants: Tenants, seal_every: float) -> None:
        self._tenants, self._stopping = tenants, threading.Event()
        chores = {
            "reload": (RELOAD_EVERY, self._reload),
            "seal": (seal_every, partial(self._for_each, "seal", _seal)),
            "sweep": (SWEEP_EVERY, partial(self._for_each, "sweep", _sweep)),
        }
        self._threads = [
            threading.Thread(target=self._repeat, args=(name, *chore), name=f"runlatch-{name}", daemon=True)
            for name, chore in chores.items()
        ]
        for thread in self._threads:
            thread.start()

    def _repeat(self, name: str, seconds: float, chore: Callable[[], None]) -> None:
        while not self._stopping.wait(seconds):
            _survive(chore, chore=name)

    def _for_each(self, name: str, chore: Callable[[LocalEngine], object]) -> None:
        for hosted in self._tenants.all():
            if not self._stopping.is_set():
                _survive(partial(chore, hosted.engine), chore=name, tenant=hosted.name)

    def _reload(self) -> None:
        if (parent := multiprocessing.parent_process()) is not None and not parent.is_alive():
            os.kill(os.getpid(), signal.SIGTERM)  # an orphan would keep the port from the next start
        if self._tenants.reload():
            for path, error in self._tenants.faults.items():
                logs.warning("reload_failed", file=path, cause=str(error))
            configs = {hosted.name: hosted.engine.tenant.program.hash for hosted in self._tenants.all()}
            logs.event("in_force", configs=configs)

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(2)


def _survive(work: Callable[[], object], /, **fields: str) -> None:
    try:
        work()
    except RunlatchError as error:
        logs.seldom("chore_failed", cause=str(error), **fields)
    except Exception as error:
        logs.bug(error, **fields)
