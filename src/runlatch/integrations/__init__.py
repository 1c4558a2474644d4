"""Doors onto the engine: MCP, coding-agent hooks, frameworks and Temporal."""
