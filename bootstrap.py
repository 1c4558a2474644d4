#!/usr/bin/env python3
"""Sets up .venv from the lock file, then runs the demo or the checks. It needs only Python.

python3 bootstrap.py demo
python3 bootstrap.py test [PYTEST ARGUMENTS]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
BIN = HOME / ("Scripts" if os.name == "nt" else "bin")


def run(program: str, *arguments: str) -> None:
    if status := subprocess.run([BIN / program, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def install(name: str, *requirements: str) -> None:
    """Installs once for each state of the lock file and the project's metadata."""
    state = hashlib.sha256(b"".join((ROOT / n).read_bytes() for n in ("requirements.lock", "pyproject.toml")))
    stamp = HOME / f"installed-{name}-{state.hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing what the {name} needs into .venv ...", file=sys.stderr)
    if not (HOME / "pyvenv.cfg").exists():
        venv.create(HOME, with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    run("uv", "pip", "install", "--quiet", "--python", str(HOME), *requirements, "--editable", ".")
    stamp.touch()


def main(command: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file is what an older Python runs first)
        sys.exit("Runlatch needs Python 3.11 or newer.")
    if command == "demo":
        extra = ["--requirements", "pyproject.toml", "--extra", "server"] if "--serve" in arguments else []
        install("console" if extra else "demo", "--constraints", "requirements.lock", *extra)
        run("runlatch", "demo", *arguments)
    elif command == "test":
        install("test suite", "--requirements", "requirements.lock")
        if not arguments:
            run("ruff", "check")
            run("ruff", "format", "--check")
            run("mypy")
            run("lint-imports")
        run("pytest", *(arguments or ("--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile")))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
