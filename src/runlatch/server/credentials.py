"""Tokens, one-time login links and sessions. The store keeps only the hash of each secret."""

import re
import secrets
from hashlib import sha256
from typing import Literal

from runlatch.core.errors import InputError, NotFound, suggestion
from runlatch.core.records import Actor, Value
from runlatch.core.values import decoder, encode
from runlatch.engine.gates import check_name
from runlatch.engine.protocol import Role
from runlatch.engine.tenant import Tenant
from runlatch.store.base import Row, transaction, write

Kind = Literal["token", "link", "session"]

LINK_LASTS = 15 * 60_000

_PREFIXES = {"token": "rlt", "link": "rll", "session": "rls"}
_SECRET = re.compile(r"rl[tls]_([0-9a-f]{12})[0-9a-f]{64}")
_SELECT = (
    "SELECT id, tenant, kind, name, role, approves, created_at, expires_at, revoked_at"
    " FROM credentials WHERE tenant = ?"
)
_LIVE = "revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)"
_read_groups = decoder(tuple[str, ...]).decode


class Identity(Value, kw_only=True):
    """Whom a token, link or session stands for."""

    id: str
    tenant: str
    kind: Kind
    name: str
    role: Role
    groups: tuple[str, ...]  # approver groups, beside those that list the name
    created_at: int
    expires_at: int | None
    revoked_at: int | None

    @property
    def actor(self) -> Actor:
        return Actor(name=self.name, authenticated=True, groups=self.groups)


def tenant_hint(tenant: str) -> str:
    """Each secret begins with this, so that only its own tenant's store is asked about it."""
    return sha256(tenant.encode()).hexdigest()[:12]


def hint_of(secret: str) -> str | None:
    match = _SECRET.fullmatch(secret)
    return match[1] if match else None


def _hash(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()  # 256 random bits need no slow hash


def _identity(row: Row) -> Identity:
    fields = dict(zip(Identity.__struct_fields__, row, strict=True))
    return Identity(**{**fields, "groups": _read_groups(fields["groups"])})


def issue(
    tenant: Tenant,
    kind: Kind,
    name: str,
    role: Role,
    groups: tuple[str, ...] = (),
    *,
    lasts: int | None = None,
    parent: str | None = None,
) -> str:
    """Makes a credential, and returns its secret, which cannot be read again."""
    check_name("A name", name)
    if role == "agent" and kind != "token":
        raise InputError("An agent cannot sign in to the console.")
    secret, now = f"{_PREFIXES[kind]}_{tenant_hint(tenant.name)}{secrets.token_hex(32)}", tenant.store.now()
    row = (_hash(secret), f"{kind}_{secrets.token_hex(6)}", tenant.name, kind, name, role)
    rest = (encode(groups).decode(), parent, now, None if lasts is None else now + lasts)
    insert = "INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"
    write(tenant.store, [], [(insert, (*row, *rest))])
    return secret


def check_groups(tenant: Tenant, role: Role, groups: tuple[str, ...]) -> None:
    """A misspelt group would grant nothing, and say nothing."""
    known = tenant.program.rulebook.approvers
    if groups and role not in ("reviewer", "admin"):
        raise InputError(f"An {role} answers no requests, so it takes no approver group.")
    for group in groups:
        if group not in known:
            raise InputError(f"Tenant {tenant.name} has no approver group {group}.{suggestion(group, known)}")


def find(tenant: Tenant, kind: Kind, secret: str) -> Identity | None:
    """The live credential with this secret."""
    store = tenant.store
    # A session ends with its token, even one that was revoked while the session was being made.
    orphan = (
        "SELECT 1 FROM credentials p WHERE p.tenant = credentials.tenant AND p.kind = 'token'"
        " AND p.id = credentials.parent AND p.revoked_at IS NOT NULL"
    )
    select = f"{_SELECT} AND hash = ? AND kind = ? AND {_LIVE} AND (parent IS NULL OR NOT EXISTS ({orphan}))"
    rows = store.query(select, (tenant.name, _hash(secret), kind, store.now()))
    return _identity(rows[0]) if rows else None


def spend(tenant: Tenant, kind: Kind, secret: str) -> Identity | None:
    """Ends a link or a session. Of several callers, one gets its identity."""
    which = (tenant.name, _hash(secret), kind)
    select = (f"{_SELECT} AND hash = ? AND kind = ? AND {_LIVE}", (*which, tenant.store.now()))
    with transaction(tenant.store, [(f"credentials:{tenant.name}", True)], [select]) as begun:
        if not (rows := begun.results[0]):
            return None
        end = "UPDATE credentials SET revoked_at = ? WHERE tenant = ? AND hash = ? AND kind = ?"
        begun.commit([(end, (begun.now, *which))], durable=True)
    tenant.store.flush()
    return _identity(rows[0])


def listed(tenant: Tenant, *, ended: bool = False) -> list[Identity]:
    """The live credentials, oldest first, or with `ended` all that the store still knows."""
    clause, values = ("", ()) if ended else (f"AND {_LIVE}", (tenant.store.now(),))
    rows = tenant.store.query(f"{_SELECT} {clause} ORDER BY created_at, id", (tenant.name, *values))
    return list(map(_identity, rows))


def revoke(tenant: Tenant, which: str) -> list[Identity]:
    """Ends the credential with this id and the sessions made from it, or everything under this name."""
    check_name("An id or a name", which)
    clause = f"AND (id = ? OR parent = ? OR name = ?) AND {_LIVE}"
    values = (tenant.name, which, which, which, tenant.store.now())
    locks = [(f"credentials:{tenant.name}", True)]
    with transaction(tenant.store, locks, [(f"{_SELECT} {clause} ORDER BY created_at", values)]) as begun:
        end = f"UPDATE credentials SET revoked_at = ? WHERE tenant = ? {clause}"
        begun.commit([(end, (begun.now, *values))], durable=True)
    tenant.store.flush()
    if not begun.results[0]:
        raise NotFound("Nothing live has this id or name. `runlatch token list` shows what there is.")
    return list(map(_identity, begun.results[0]))


def is_claimed(tenant: Tenant) -> bool:
    """Whether an admin has ever had a token or used a link."""
    select = f"{_SELECT} AND role = 'admin' AND (kind = 'token' OR revoked_at IS NOT NULL) LIMIT 1"
    return bool(tenant.store.query(select, (tenant.name,)))


def forget_sessions(tenant: Tenant) -> None:
    """Deletes expired sessions. Tokens and links stay, as the history of who had access."""
    delete = "DELETE FROM credentials WHERE tenant = ? AND kind = 'session' AND expires_at <= ?"
    with transaction(tenant.store, [(f"credentials:{tenant.name}", True)]) as begun:
        begun.commit([(delete, (tenant.name, begun.now))], durable=False)
