"""Who is asking, how often they may, and what their role allows."""

import time
from collections import OrderedDict
from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

from runlatch.engine.protocol import Act, Query
from runlatch.server import credentials, logs
from runlatch.server.credentials import Identity, Kind
from runlatch.server.errors import Forbidden, TooMany, Unauthenticated
from runlatch.server.settings import Settings
from runlatch.server.tenants import Hosted, Tenants

T = TypeVar("T")

TRUSTED_FOR = 1.0  # seconds between look-ups of a token, and so the longest that a revoked one works
GUESSES_PER_SECOND = 50  # unknown secrets from one address
REMEMBERED = 50_000

_UNKNOWN = "The {} is unknown, expired or revoked."


class Recent(OrderedDict[str, T]):
    """Forgets the entry that was set longest ago."""

    def put(self, key: str, value: T) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > REMEMBERED:
            self.popitem(last=False)


class Rate:
    """A bucket for each key, which holds two seconds' worth."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._full_at: Recent[float] = Recent()

    def has_room(self, key: str, now: float) -> bool:
        return self._full_at.get(key, now) - now < 2

    def take(self, key: str, now: float) -> None:
        self._full_at.put(key, max(self._full_at.get(key, now), now) + 1 / self.per_second)


class Caller(NamedTuple):
    """An identity, with its tenant as it was configured when the request came."""

    identity: Identity
    hosted: Hosted

    def require(self, roles: Collection[str]) -> None:
        if (role := self.identity.role) not in roles:
            raise Forbidden(f"This needs the role {' or '.join(roles)}, and {self.identity.name} has {role}.")

    def perform(self, message: Query[T] | Act[T]) -> T:
        """Runs an operator's message as this identity. It blocks, so call it in a lane."""
        self.require(message.roles)
        if isinstance(message, Query):
            return self.hosted.engine.query(message)
        reply = self.hosted.engine.act(message, self.identity.actor)
        logs.event("act", kind=message.__struct_config__.tag, **self.fields())
        return reply

    def fields(self) -> dict[str, Any]:
        return {"tenant": self.identity.tenant, "actor": self.identity.name, "credential": self.identity.id}


class Access:
    """Used only on the event loop."""

    def __init__(self, settings: Settings, tenants: Tenants) -> None:
        self._tenants = tenants
        self._requests, self._guesses = Rate(settings.requests_per_second), Rate(GUESSES_PER_SECOND)
        self._tokens: Recent[tuple[float, Identity | None]] = Recent()

    async def identify(self, kind: Kind, secret: str, address: str) -> Caller:
        """Raises unless the secret is live and within its rate. A link is spent by this."""
        now, hint = time.monotonic(), credentials.hint_of(secret)
        if (hosted := self._tenants.by_hint.get(hint or "")) is None:
            raise Unauthenticated(_UNKNOWN.format(kind))
        key = kind + secret
        until, identity = self._tokens.get(key, (0, None))
        if now >= until:
            # What has worked before is never held up by a neighbour's guesses.
            if identity is None:
                self._check_guesses(address, now)
            look_up = credentials.spend if kind == "link" else credentials.find
            identity = await hosted.lanes.credentials.run(look_up, hosted.engine.tenant, kind, secret)
            self._tokens.put(key, (now + TRUSTED_FOR if kind == "token" else 0, identity))
            if identity is None:
                self._guesses.take(address, now)
        if identity is None:
            raise Unauthenticated(_UNKNOWN.format(kind))
        if not self._requests.has_room(identity.id, now):
            raise TooMany(f"A {kind} may make {self._requests.per_second:,} requests a second. Slow down.")
        self._requests.take(identity.id, now)
        return Caller(identity, hosted)

    def count_guess(self, address: str) -> None:
        """For work that a stranger can cause."""
        self._check_guesses(address, now := time.monotonic())
        self._guesses.take(address, now)

    def _check_guesses(self, address: str, now: float) -> None:
        if not self._guesses.has_room(address, now):
            raise TooMany("Too many unknown secrets came from this address. Wait a moment.")
