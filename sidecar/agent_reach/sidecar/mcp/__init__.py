"""The Model Context Protocol, both ways: servers as agents, and the mesh as a server at /mcp.

The wire format is spoken here, not through the `mcp` package, which does not say when a request was
written, parses every payload, and brings its own HTTP client and server.
"""
