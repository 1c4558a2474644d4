"""A guard between an AI agent and its tools that remembers the whole run."""
