"""Drafts a configuration from the names and schemas of tools, for a person to review."""
