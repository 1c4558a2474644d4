"""Judges recorded transcripts with the real engine."""
