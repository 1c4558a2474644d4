"""What many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def shared(*parts):
    """A path in the outside data that lies beside the checkout."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"../shared/{'/'.join(parts)} is absent")
    return path


def missing(reason):
    """A service that is not installed fails in CI, and skips elsewhere."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def runlatch(*arguments, **options):
    """Runs the real command in its own process."""
    command = [BIN / "runlatch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
