"""The idle window: one run for an agent's calls that name none, whichever process they come through."""

import os

from runlatch.core.errors import InputError
from runlatch.core.rulebook import millis
from runlatch.core.values import content_hash
from runlatch.engine.protocol import Check, Verdict
from runlatch.engine.tenant import Tenant
from runlatch.store.base import Lock, transaction

MAX_IDLE = millis("52w")

# An approval binds to its run, so a run with a live request outlasts the window.
_CURRENT = (
    "SELECT i.run, i.ends_at, r.updated_at, (SELECT max(q.expires_at) FROM requests q"
    " WHERE q.tenant = i.tenant AND q.run = i.run AND q.status IN ('pending', 'approved'))"
    " FROM idle_runs i LEFT JOIN run_heads r ON r.tenant = i.tenant AND r.id = i.run"
    " WHERE i.tenant = ? AND i.name = ?"
)
_KEEP = (
    "INSERT INTO idle_runs VALUES (?, ?, ?, ?)"
    " ON CONFLICT (tenant, name) DO UPDATE SET run = excluded.run, ends_at = excluded.ends_at"
)
_EXTEND = "UPDATE idle_runs SET ends_at = ? WHERE tenant = ? AND name = ? AND run = ? AND ends_at < ?"


def _window(tenant: Tenant, message: Check) -> tuple[int, tuple[str, str], list[Lock]]:
    idle = message.content
    if type(idle) is not int or not 0 < idle <= MAX_IDLE:
        raise InputError("An idle window lasts from a millisecond to 52 weeks.")
    where = (tenant.name, content_hash((message.run.agent, message.run.principal))[:32])
    return idle, where, [("idle:" + ":".join(where), True)]


def keep_run(tenant: Tenant, message: Check) -> Verdict:
    """Keeps this run for `content` milliseconds more, even if it has lapsed, unless another has followed."""
    idle, where, locks = _window(tenant, message)
    with transaction(tenant.store, locks, []) as begun:
        ends_at = begun.now + idle
        begun.commit([(_EXTEND, (ends_at, *where, message.run.id, ends_at))], durable=False)
    return Verdict()


def idle_run(tenant: Tenant, message: Check) -> Verdict:
    """Keeps the agent's current run for `content` milliseconds more. The verdict's `result` is its id."""
    idle, where, locks = _window(tenant, message)
    with transaction(tenant.store, locks, [(_CURRENT, where)]) as begun:
        now = begun.now
        run, ends_at, used_at, request_ends_at = next(iter(begun.results[0]), (None, 0, None, None))
        if max(ends_at, used_at + idle if used_at else 0, request_ends_at or 0) <= now:
            run = f"run_{now // 1000:x}{os.urandom(6).hex()}"
        begun.commit([(_KEEP, (*where, run, max(ends_at, now + idle)))], durable=False)
    return Verdict(result=run)
