"""Serves the mesh as an MCP server."""
