"""An MCP server on standard input and output, made with the official SDK."""

import os
import subprocess
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("command")


@server.tool()
def about(number: int = 0) -> dict[str, object]:
    return {"pid": os.getpid(), "number": number, "arguments": sys.argv[1:], "variables": dict(os.environ)}


@server.tool()
def leave_a_process_running() -> int:
    return subprocess.Popen(["sleep", "60"]).pid


@server.tool()
def die() -> None:
    os._exit(1)


if __name__ == "__main__":
    server.run()
