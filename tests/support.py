"""What many tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from runlatch import Guard
from runlatch.config.load import load_config
from runlatch.core.records import Actor
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.reviews import Answer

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


class Clock:
    """A clock that a test moves, in milliseconds."""

    def __init__(self):
        self.now = 1_800_000_000_000

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += int(seconds * 1000)


def make_guard(folder, text, clock=None):
    """A guard on a real SQLite store in `folder`, from the text of its runlatch.yaml."""
    path = Path(folder, "runlatch.yaml")
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return Guard(LocalEngine(load_config(path), clock=clock))


def answer(guard, request, name="alice", approved=True, **options):
    return guard.engine.act(Answer(request=request, approved=approved, **options), Actor(name=name))
