"""What a loaded configuration holds beside its rulebook. None of this enters the store."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from runlatch.core.rulebook import Rulebook, Spec

Event = Literal["request", "answer", "incident"]


class Channel(Spec, frozen=True, kw_only=True):
    """One place to notify: a Slack incoming webhook, or a Standard Webhooks URL with its secret."""

    slack: str | None = None
    webhook: str | None = None
    secret: str | None = None
    events: tuple[Event, ...] = ("request", "answer", "incident")


class Config(Struct, frozen=True, kw_only=True):
    """A loaded `runlatch.yaml`."""

    rulebook: Rulebook
    store: str  # an absolute path, ":memory:", postgresql://… or a server's http(s)://…
    key_file: Path | None = None  # None only where the store is in memory or on a server
    token: str | None = None  # for a server
    notify: tuple[Channel, ...] = ()
    console_url: str | None = None
    files: tuple[Path, ...] = ()  # every file that was read; the one that was asked for comes first
    notes: tuple[str, ...] = ()  # what `check` should tell the user, short of a fault
