"""The tenant's signing keys. The store lists the public halves; each private half is a file."""

import os
from hashlib import blake2b
from pathlib import Path
from urllib.parse import quote

from runlatch.core.errors import Unavailable
from runlatch.engine.keys import read_secret
from runlatch.engine.tenant import Tenant
from runlatch.evidence.notes import PublicKey, Signer, parse_keys
from runlatch.store.private import create_private

KEYS = "SELECT public FROM signing_keys WHERE tenant = ? ORDER BY number DESC"


def origin(tenant: Tenant) -> str:
    """Names the tree and its keys. The fingerprint tells apart two stores with one tenant's name."""
    return f"runlatch/{quote(tenant.name, safe='')}/{tenant.keys.fingerprint[:16]}"


def public_keys(rows: list[tuple[str]]) -> list[PublicKey]:
    """From the rows of `KEYS`: the one that signs comes first."""
    return [key for (text,) in rows for key in parse_keys(text, "The store's signing key")]


def key_path(tenant: Tenant, key: PublicKey) -> Path | None:
    """None where the store is in memory."""
    beside = tenant.config.key_file
    return beside and beside.with_name(f"{beside.stem}.signing-{key.id}{beside.suffix}")


def _in_memory(tenant: Tenant, number: int) -> Signer:
    seed = blake2b(b"%d" % number, key=tenant.keys.digest, person=b"signing", digest_size=32).digest()
    return Signer(origin(tenant), seed)


def new_signer(tenant: Tenant, number: int) -> Signer:
    """The key is on disk before the store names it."""
    seed = os.urandom(32)
    signer = Signer(origin(tenant), seed)
    if (path := key_path(tenant, signer.public)) is None:
        return _in_memory(tenant, number)
    try:
        create_private(path, seed.hex().encode() + b"\n")
    except OSError as error:
        raise Unavailable(f"The key {path} cannot be written: {error.strerror}.") from None
    return signer


def current_signer(tenant: Tenant, keys: list[PublicKey]) -> Signer:
    if (path := key_path(tenant, keys[0])) is None:
        return _in_memory(tenant, len(keys))
    if not path.exists():
        raise Unavailable(
            f"The signing key {path} is missing. Copy it from the host that made it, "
            "or replace it with `runlatch evidence key --rotate`."
        )
    signer = Signer(origin(tenant), read_secret(path, may_create=False))
    if signer.public != keys[0]:
        raise Unavailable(f"{path} is not the signing key {keys[0].id}.")
    return signer
