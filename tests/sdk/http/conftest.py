import asyncio
import contextlib

import pytest
import uvloop

from agent_reach.http.client import Pool
from agent_reach.http.message import Response
from agent_reach.http.server import HttpServer


def pytest_asyncio_loop_factories():
    """The sidecar runs on uvloop, and the async client on whichever loop its user has."""
    return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}


async def echo(request):
    return Response(200, request.body, b"x-request: %b %b\r\n" % (request.method, request.target))


class RawClient:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.write = reader, writer, writer.write

    async def head(self):
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        return int(first.split()[1]), dict(line.split(": ", 1) for line in lines)

    async def reply(self):
        status, headers = await self.head()
        return status, await self.reader.readexactly(int(headers["content-length"]))


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    async def start(handler=echo):
        server = HttpServer(handler)
        await server.start("127.0.0.1", 0)
        cleanup.push_async_callback(server.close)
        server.url = f"http://127.0.0.1:{server.port}"
        return server

    return start


@pytest.fixture
def connect(cleanup):
    async def open_connection(server):
        client = RawClient(*await asyncio.open_connection("127.0.0.1", server.port))
        cleanup.callback(client.writer.transport.abort)
        return client

    return open_connection


@pytest.fixture
def pool_to(cleanup):
    def make(url):
        pool = Pool(url)
        cleanup.callback(pool.close)
        return pool

    return make


@pytest.fixture
def scripted(cleanup, pool_to):
    """A pool to a server that reads a request's head, and then runs `script(reader, writer)`."""

    async def start(script):
        async def accept(reader, writer):
            cleanup.callback(writer.transport.abort)
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                await reader.readuntil(b"\r\n\r\n")
                await script(reader, writer)

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        cleanup.callback(server.close)
        return pool_to(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")

    return start
