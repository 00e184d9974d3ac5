"""The agent behind every path: it echoes the body or streams events, as cheaply as it can."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import uvloop

from agent_reach.http.message import EVENT_STREAM, EVENT_STREAM_HEADERS, Request, Response
from agent_reach.http.server import HttpServer
from benchmarks.processes import listening
from benchmarks.streams import paced_events
from tests.harness.etcd import free_ports


@contextmanager
def echo_backend() -> Iterator[int]:
    """Gives its port."""
    (port,) = free_ports(1)
    with listening([sys.executable, "-m", __name__, str(port)], port):
        yield port


async def _echo(request: Request) -> Response:
    if request.headers.get(b"accept", b"").startswith(EVENT_STREAM):
        return Response(200, head=EVENT_STREAM_HEADERS, stream=paced_events())
    return Response(200, request.body)


async def _serve(port: int) -> None:
    await HttpServer(_echo).start("127.0.0.1", port)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
