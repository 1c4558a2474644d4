"""Reads recorded runs, whatever wrote them, as one kind of transcript."""

from runlatch.replay.transcripts.events import Call, Context, Event, Prompt, Reply, Result, Transcript
from runlatch.replay.transcripts.reader import find_files, read_transcripts

__all__ = [
    "Call",
    "Context",
    "Event",
    "Prompt",
    "Reply",
    "Result",
    "Transcript",
    "find_files",
    "read_transcripts",
]
