"""Ed25519 signed notes (c2sp.org/signed-note), and the checkpoints in them (c2sp.org/tlog-checkpoint)."""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from runlatch.core.errors import InputError
from runlatch.evidence.failure import Unverified

MAX_NOTE_BYTES = 128 << 10

_ED25519 = b"\x01"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_KEY = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_SIGNATURE = re.compile(rf"— ([^\s+]+) ({_BASE64})")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")
_NUMBER = r"(0|[1-9][0-9]{0,17})"
_CHECKPOINT = re.compile(rf"([^\n]+)\n{_NUMBER}\n([A-Za-z0-9+/]{{43}}=)\ntime {_NUMBER}\n")


class PublicKey(NamedTuple):
    name: str
    key: bytes

    @property
    def id(self) -> str:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.key).hexdigest()[:8]

    def __str__(self) -> str:
        return f"{self.name}+{self.id}+{b64encode(_ED25519 + self.key).decode()}"


def parse_keys(text: str, place: str = "The key") -> list[PublicKey]:
    """One key on each line, as `runlatch evidence key` prints them."""
    keys = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if (found := _KEY.fullmatch(line)) is None:
            raise InputError(f"{place}:{number}: this is no public key. `runlatch evidence key` prints one.")
        data = b64decode(found[3])
        keys.append(PublicKey(found[1], data[1:]))
        if data[:1] != _ED25519 or keys[-1].id != found[2]:
            raise InputError(f"{place}:{number}: the key does not match its id, so it was copied wrongly.")
    if not keys:
        raise InputError(f"{place} holds no public key. `runlatch evidence key` prints one.")
    return keys


class Signer:
    def __init__(self, name: str, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = PublicKey(name, self._key.public_key().public_bytes_raw())

    def sign(self, text: str) -> str:
        signature = bytes.fromhex(self.public.id) + self._key.sign(text.encode())
        return f"{text}\n— {self.public.name} {b64encode(signature).decode()}\n"


def _parts(note: str, place: str) -> tuple[str, list[tuple[str, bytes]]]:
    text, gap, rest = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in rest.removesuffix("\n").split("\n")]
    if not gap or not rest.endswith("\n") or None in lines or _CONTROL.search(note):
        raise Unverified(f"{place} is not a signed note.")
    return f"{text}\n", [(line[1], b64decode(line[2])) for line in lines if line]


def open_note(note: str, keys: Sequence[PublicKey], place: str) -> tuple[str, PublicKey]:
    """The text, and the key that signed it. Signatures of other keys, such as witnesses', are ignored."""
    text, signatures = _parts(note, place)
    known, signers = {(key.name, key.id): key for key in keys}, []
    for name, signature in signatures:
        if (key := known.get((name, signature[:4].hex()))) is not None:
            try:
                Ed25519PublicKey.from_public_bytes(key.key).verify(signature[4:], text.encode())
            except InvalidSignature:
                raise Unverified(f"{place} was altered: its signature does not match.") from None
            signers.append(key)
    if not signers:
        name, signature = signatures[0]
        given = ", ".join(key.id for key in keys)
        raise Unverified(
            f"{place} is signed by another key: {signature[:4].hex()} of {name[:300]}, and not {given}."
        )
    return text, signers[0]


class Checkpoint(NamedTuple):
    """The head of a tenant's tree."""

    origin: str
    size: int
    root: bytes
    time: int  # when its last leaf was sealed

    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\ntime {self.time}\n"

    @classmethod
    def open(cls, note: str, keys: Sequence[PublicKey], place: str) -> Self:
        text, key = open_note(note, keys, place)
        checkpoint = cls.unverified(note, place)
        if checkpoint.origin != key.name or checkpoint.text() != text:
            raise Unverified(f"{place} is not a checkpoint of {key.name}.")
        return checkpoint

    @classmethod
    def unverified(cls, note: str, place: str) -> Self:
        if (found := _CHECKPOINT.fullmatch(_parts(note, place)[0])) is None:
            raise Unverified(f"{place} is not a signed checkpoint.")
        return cls(found[1], int(found[2]), b64decode(found[3]), int(found[4]))
