"""A copy of the embedded store as of one moment, made while agents go on."""

import os
import tempfile
from pathlib import Path

from runlatch.core.errors import InputError
from runlatch.store.private import prepare_folder, sync_folder
from runlatch.store.sqlite import SqliteStore


def back_up(store: SqliteStore, path: Path) -> None:
    """The copy is private, appears whole or not at all, and never replaces a file."""
    try:
        if path.exists():
            raise InputError(f"{path} exists. Give the backup a new name.")
        prepare_folder(path)
        with tempfile.TemporaryDirectory(prefix=f"{path.name}.", dir=path.parent) as folder:
            draft = Path(folder, "copy").absolute()
            draft.touch(mode=0o600)
            # One read transaction, so no writer waits. A path is bytes, and need not be UTF-8.
            store.query("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(draft),))
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.rename(path)
        sync_folder(path.parent)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
