"""The rulebooks that records name, by the hash of their bytes."""

import zlib
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256

from runlatch.core.program import Faults, Program
from runlatch.core.rulebook import Rulebook
from runlatch.core.series import Series
from runlatch.core.values import decoder
from runlatch.evidence.failure import Unverified, decoded

MAX_RULEBOOKS = 10_000
_COMPILED = 16  # kept at a time; the rest stay compressed

read_rulebook = decoder(Rulebook)


class Rulebooks:
    def __init__(self, bodies: Iterable[bytes]) -> None:
        self._packed: dict[str, bytes] = {}
        self.program = lru_cache(_COMPILED)(self._compile)
        # A run may pass from one rulebook to another, so its state follows the sequences of them all.
        self.sequences: set[Series] = set()
        for number, body in enumerate(bodies, 1):
            if number > MAX_RULEBOOKS:
                raise Unverified(f"There are more than {MAX_RULEBOOKS:,} rulebooks.")
            name = sha256(body).hexdigest()
            self._packed[name] = zlib.compress(body, 1)
            if decoded(read_rulebook, body, f"Rulebook {number}").sequences:
                self.sequences.update(self.program(name).run_sequences)

    def __contains__(self, name: str) -> bool:
        return name in self._packed

    def __len__(self) -> int:
        return len(self._packed)

    def rulebook(self, name: str) -> Rulebook:
        return self.program(name).rulebook

    def _compile(self, name: str) -> Program:
        try:
            program = Program(read_rulebook.decode(zlib.decompress(self._packed[name])))
        except (Faults, RecursionError) as error:
            raise Unverified(f"The rulebook {name[:12]} cannot be enforced: {str(error)[:300]}") from None
        program.hash = name  # of the bytes as they were stored, however this version would spell them
        return program
