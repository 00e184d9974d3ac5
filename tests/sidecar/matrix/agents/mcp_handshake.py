import contextlib

from tests.harness.mcp_peer import handshake_only, server_for, serving

STREAMS = False


@contextlib.asynccontextmanager
async def serve(work, name):
    async with serving(handshake_only(server_for(work).streamable_http_app())) as endpoint:
        yield {"name": name, "endpoint": endpoint}
