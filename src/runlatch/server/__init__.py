"""The HTTP API, its authentication, and the console."""
