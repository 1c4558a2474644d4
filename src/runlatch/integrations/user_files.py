"""Reads and replaces the settings files of other programs."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from runlatch.core.errors import InputError

T = TypeVar("T")

MAX_BYTES = 16 << 20


def read_file(file: Path, parse: Callable[[str], T], *, may_be_absent: bool = False) -> T:
    """`parse` gets the text as it is saved, with any byte-order mark. Each fault names the file."""
    try:
        if may_be_absent and not file.exists():
            return parse("")
        with file.open("rb") as opened:
            data = opened.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{file}: the file is larger than {MAX_BYTES >> 20} MiB.")
        return parse(data.decode())
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: the file is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{file}:{error.lineno}: this is not JSON: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: cannot be read: {error}.") from None


def replace_file(file: Path, data: bytes) -> None:
    """All or nothing, through a link, with the file's own permissions."""
    target = file.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".runlatch-") as folder:
            with (fresh := Path(folder, target.name)).open("wb") as opened:
                opened.write(data)
                opened.flush()
                os.fsync(opened.fileno())
            shutil.copymode(target, fresh)
            fresh.replace(target)
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}.") from None
