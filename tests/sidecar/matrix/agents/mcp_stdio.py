import asyncio
import contextlib
from types import SimpleNamespace

from mcp.server.stdio import stdio_server

from tests.harness.mcp_peer import server_for
from tests.harness.stdio_bridge import socket_of_this_run

STREAMS = False


@contextlib.asynccontextmanager
async def serve(work, name):
    server, serving = server_for(work), []

    async def connection(reader, writer):
        async def write(line):
            writer.write(line.encode())

        serving.append(asyncio.current_task())
        lines = (line.decode() async for line in reader)
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            async with stdio_server(lines, SimpleNamespace(write=write, flush=writer.drain)) as streams:
                await server.run(*streams, server.create_initialization_options())

    async with await asyncio.start_unix_server(connection, socket_of_this_run()):
        try:
            yield {"name": name, "endpoint": "mcp+stdio://bridge"}
        finally:
            socket_of_this_run().unlink()
            for task in serving:
                task.cancel()
            await asyncio.gather(*serving)
