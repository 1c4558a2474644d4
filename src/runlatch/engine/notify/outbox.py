"""Writes notifications in their record's own transaction, and has them sent once it has committed."""

import atexit
import os
import time
import weakref
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from runlatch.config.settings import Event
from runlatch.core.records import Answered, Requested
from runlatch.core.text import timestamp
from runlatch.core.values import encode
from runlatch.engine.notify import notices
from runlatch.engine.notify.courier import Courier
from runlatch.engine.notify.receiver import Receiver

if TYPE_CHECKING:
    from runlatch.engine.step import Step
    from runlatch.engine.tenant import Tenant

LAST_TRY = 2.0  # seconds that a process waits for its notifications as it ends
QUIET_INCIDENT = 3_600_000  # an open incident notifies again only after it was quiet for this long

_TYPES = {"request": "request.created", "answer": "answer.recorded", "incident": "incident.opened"}
_POST = "INSERT INTO outbox (tenant, channel, id, created_at, due_at, body) SELECT ?, ?, ?, ?, ?, ?"
_UNLESS_RECURRING = (
    " WHERE NOT EXISTS (SELECT 1 FROM incidents"
    " WHERE tenant = ? AND id = ? AND status <> 'resolved' AND updated_at > ?)"
)


class Outbox:
    def __init__(self, tenant: "Tenant") -> None:
        self._console = (tenant.config.console_url or "").rstrip("/")
        self._couriers: dict[str, Courier] = {}
        self._subscribed: dict[str, set[str]] = {event: set() for event in _TYPES}
        for number, channel in enumerate(tenant.config.notify, 1):
            receiver = Receiver(channel, f"Entry {number} of 'notify' for tenant {tenant.name}")
            digest = blake2b(receiver.url.encode(), key=tenant.keys.digest, digest_size=16, person=b"channel")
            name = digest.hexdigest()
            self._couriers[name] = Courier(tenant.store, tenant.name, name, receiver)
            for event in channel.events:
                self._subscribed[event].add(name)
        _COURIERS.update(self._couriers.values())

    def requested(self, step: "Step", record: Requested) -> None:
        self._post(step, "request", notices.of_request(step.state, record), f"requests/{record.request}")

    def answered(self, step: "Step", record: Answered) -> None:
        self._post(step, "answer", notices.of_answer(step.state, record), f"requests/{record.request}")

    def incident(self, step: "Step", **fields: Any) -> None:
        """Call it before the incident's own row is written."""
        self._post(step, "incident", notices.Incident(**fields), "incidents")

    def _post(self, step: "Step", event: Event, about: notices.About, page: str) -> None:
        about.tenant, about.url = step.tenant.name, f"{self._console}/{page}" if self._console else None
        body = encode({"type": _TYPES[event], "timestamp": timestamp(step.now), "data": about})
        message_id = f"msg_{time.time_ns():016x}{os.urandom(8).hex()}"
        for name in self._subscribed[event]:
            sql, row = _POST, [about.tenant, name, message_id, step.now, step.now, body]
            if isinstance(about, notices.Incident):
                sql += _UNLESS_RECURRING
                row += [about.tenant, about.incident, step.now - QUIET_INCIDENT]
            step.writes.append((sql, row))
            step.afterwards += (self._couriers[name].wake,)

    def retry(self) -> None:
        """Takes up what other processes have left. It does not wait."""
        for courier in self._couriers.values():
            courier.wake_if_waiting()

    def close(self) -> None:
        _last_try(list(self._couriers.values()))


_COURIERS: "weakref.WeakSet[Courier]" = weakref.WeakSet()


def _last_try(couriers: list[Courier]) -> None:
    deadline = time.monotonic() + LAST_TRY
    for thread in filter(None, [courier.finish() for courier in couriers]):
        thread.join(max(deadline - time.monotonic(), 0))


def _reset_in_child() -> None:
    for courier in _COURIERS:
        courier.reset()


atexit.register(lambda: _last_try(list(_COURIERS)))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
