"""The demo: scripted agents against the real guard."""
