"""Types and pure functions: no I/O, no clock, no globals."""
