"""A bundle's ZIP file: written as a stream, and read as input that nobody has vouched for."""

import zlib
from collections.abc import Iterable, Iterator
from hashlib import sha256
from io import BufferedReader, RawIOBase
from typing import IO, Any, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from runlatch.core.errors import InputError
from runlatch.evidence.bundle import FILES, MANIFEST, File
from runlatch.evidence.failure import Unverified
from runlatch.evidence.notes import MAX_NOTE_BYTES

MAX_LINE_BYTES = 32 << 20
CHUNK = 256 << 10

# What `zipfile` raises for a damaged file.
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError, RuntimeError)


class _Outbox:
    """A file that cannot seek, so that `zipfile` never goes back to what has been sent."""

    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, data: Any) -> int:
        self.data += data
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        data, self.data = self.data, bytearray()
        return bytes(data)


class Writer:
    """Each method gives the next bytes of the archive."""

    def __init__(self) -> None:
        self._outbox = _Outbox()
        self._zip = ZipFile(cast("IO[bytes]", self._outbox), "w", ZIP_DEFLATED, compresslevel=3)
        self.files: dict[str, File] = {}

    def add(self, name: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
        digest, size = sha256(), 0
        with self._zip.open(name, "w", force_zip64=True) as entry:
            for chunk in _gathered(pieces):
                digest.update(chunk)
                size += entry.write(chunk)
                if self._outbox.data:
                    yield self._outbox.take()
        self.files[name] = File(size=size, sha256=digest.hexdigest())

    def finish(self) -> bytes:
        self._zip.close()
        return self._outbox.take()


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytearray]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= CHUNK:
            yield chunk
            chunk = bytearray()
    yield chunk


class _SmallReads:
    """`zipfile` reads an archive's whole directory at once, however many entries it claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = CHUNK) -> bytes:
        if size > CHUNK:
            raise BadZipFile("it lists far more files than a bundle has")
        return self._file.read(size)


class Archive:
    """Opens only an archive with exactly a bundle's files. Nothing is unpacked, and no read is unbounded."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._zip = ZipFile(cast("IO[bytes]", _SmallReads(file)))
        except _DAMAGE as error:
            raise InputError(f"This is no bundle, or it is cut short: {error}.") from None
        wanted = {MANIFEST, *FILES}
        for entry in self._zip.infolist():
            name = entry.orig_filename
            if name not in wanted:
                extra = "twice" if name in (MANIFEST, *FILES) else "that the signature does not cover"
                raise Unverified(f"The bundle has a file {name[:200]!r} {extra}.")
            if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or entry.flag_bits & 1:
                raise Unverified(f"{name} is encrypted, or is packed by a method other than deflate.")
            wanted.remove(name)
        if wanted:
            raise Unverified(f"The bundle lacks {', '.join(sorted(wanted))}.")

    def _pieces(self, name: str, *, by_line: bool = False) -> Iterator[bytes]:
        try:
            with BufferedReader(cast("RawIOBase", self._zip.open(name)), CHUNK // 2) as entry:
                read, limit = (entry.readline, MAX_LINE_BYTES + 1) if by_line else (entry.read, CHUNK // 2)
                while piece := read(limit):
                    yield piece
        except _DAMAGE as error:
            raise Unverified(f"{name} is damaged: {error}.") from None

    def note(self, name: str) -> str:
        if self._zip.getinfo(name).file_size > MAX_NOTE_BYTES:
            raise Unverified(f"{name} is larger than {MAX_NOTE_BYTES >> 10} KiB.")
        return b"".join(self._pieces(name)).decode(errors="replace")

    def matches(self, name: str, signed: File) -> bool:
        """`zipfile` stops at a file's stated size, so no more is inflated than was signed."""
        if self._zip.getinfo(name).file_size != signed.size:
            return False
        digest = sha256()
        for piece in self._pieces(name):
            digest.update(piece)
        return digest.hexdigest() == signed.sha256

    def lines(self, name: str) -> Iterator[bytes]:
        for number, line in enumerate(self._pieces(name, by_line=True), 1):
            if line[-1] != 0x0A:
                cause = f"is over {MAX_LINE_BYTES >> 20} MiB" if len(line) > MAX_LINE_BYTES else "has no end"
                raise Unverified(f"Line {number} of {name} {cause}.")
            yield line[:-1]
