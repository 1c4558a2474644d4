"""Files that only their owner can read, and that git ignores."""

import os
from pathlib import Path


def prepare_folder(path: Path) -> None:
    """Makes the folder for a private file, and has git ignore the file and its companions."""
    ignore = path.parent / ".gitignore"
    is_ours = not path.parent.exists()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lines = ignore.read_bytes().splitlines() if ignore.exists() else []
    line = b"*" if is_ours else os.fsencode(f"/{path.name}*")
    if b"*" not in lines and line not in lines:
        with ignore.open("ab") as file:
            file.write((b"\n" if lines else b"") + line + b"\n")


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def create_private(path: Path, content: bytes) -> None:
    """Creates the file whole, unless it exists. Of several processes that race, one wins."""
    prepare_folder(path)
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.link(draft, path)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
