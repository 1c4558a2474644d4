"""The tenant's secret: it keys the digests and encrypts what is frozen for reviewers."""

import os
from hashlib import blake2b
from pathlib import Path

from runlatch.core.errors import Unavailable
from runlatch.store.base import Store, write
from runlatch.store.private import create_private


class Keys:
    def __init__(self, secret: bytes, tenant: str) -> None:
        self.digest, self._cipher, fingerprint = (
            blake2b(tenant.encode(), key=secret, person=use, digest_size=32).digest()
            for use in (b"digest", b"cipher", b"fingerprint")
        )
        self.fingerprint = fingerprint.hex()

    def encrypt(self, data: bytes, belongs_to: str) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(12)
        return nonce + AESGCM(self._cipher).encrypt(nonce, data, belongs_to.encode())

    def decrypt(self, data: bytes, belongs_to: str) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            return AESGCM(self._cipher).decrypt(data[:12], data[12:], belongs_to.encode())
        except InvalidTag:
            raise Unavailable(f"What is stored for {belongs_to} has been altered.") from None


def read_secret(path: Path | None, may_create: bool) -> bytes:
    if path is None:
        return os.urandom(32)
    try:
        if may_create and not path.exists():
            create_private(path, os.urandom(32).hex().encode() + b"\n")
        secret = bytes.fromhex(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise Unavailable(f"The key {path} is missing. Copy it from a host that uses this store.") from None
    except OSError as error:
        raise Unavailable(f"The key {path} cannot be read: {error.strerror}.") from None
    except ValueError:
        secret = b""
    if len(secret) != 32:
        raise Unavailable(f"The key {path} is damaged: it must be 64 hexadecimal digits.")
    return secret


def pinned_keys(store: Store, tenant: str, path: Path | None) -> Keys:
    """The tenant's keys. Another key would give other digests, and so miss twins and approvals."""
    select = ("SELECT key_fingerprint FROM tenants WHERE name = ?", (tenant,))
    pinned = store.query(*select)
    keys = Keys(read_secret(path, may_create=not pinned), tenant)
    if not pinned:
        insert = "INSERT INTO tenants (name, key_fingerprint) VALUES (?, ?) ON CONFLICT DO NOTHING"
        write(store, [], [(insert, (tenant, keys.fingerprint))])
        pinned = store.query(*select)
    if pinned[0][0] != keys.fingerprint:
        raise Unavailable(f"The key {path} is not this store's key. Copy it from a host that uses the store.")
    return keys
