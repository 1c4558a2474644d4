"""Keeps users' text as text when a person reads it."""

from datetime import UTC, datetime


def printable(text: str) -> str:
    """Escapes control and direction characters, which could redraw a terminal or fool a reviewer."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def moment(millis: int) -> datetime:
    return datetime.fromtimestamp(millis / 1000, UTC)


def timestamp(millis: int) -> str:
    return f"{moment(millis):%Y-%m-%dT%H:%M:%SZ}"
