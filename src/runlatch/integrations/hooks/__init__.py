"""The door for coding agents: the hooks of Claude Code and Codex."""
