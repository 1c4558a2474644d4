"""The shared store, for many hosts. It needs the `postgres` extra."""
