"""The messages of MCP."""
