"""Lock, read, ask the core, write: one transaction a step."""
