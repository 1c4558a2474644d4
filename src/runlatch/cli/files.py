"""Writes the files that commands make."""

import os
from collections.abc import Iterable
from pathlib import Path

from runlatch.core.errors import InputError

PAGE_START = b"<!doctype html>"


def check_replaceable(path: Path, start: bytes) -> None:
    """A slip of the hand must not turn the store, a key or the configuration into a bundle or a report."""
    try:
        if not path.parent.is_dir():
            raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
        if path.exists():
            if not path.is_file():
                raise InputError(f"{path} is not a plain file.")
            with path.open("rb") as file:
                if file.read(len(start)) not in (b"", start):
                    raise InputError(f"{path} exists, and is another kind of file. Choose another name.")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """The file appears whole, or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("xb") as file:
            try:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())  # a bundle's runs may be pruned next
                file.close()
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
