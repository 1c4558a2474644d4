"""The MCP proxy: a relay of JSON-RPC that gates tool calls, over stdio and Streamable HTTP."""
