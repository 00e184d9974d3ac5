"""Delivers calls to MCP servers."""
