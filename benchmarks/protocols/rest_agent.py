"""A REST agent that echoes an order, streams it at /stream, and passes it on at /relay."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import uvloop

from agent_reach.http.client import Pool
from agent_reach.http.message import EVENT_STREAM_HEADERS, JSON_HEADER, Request, Response
from agent_reach.http.server import HttpServer
from benchmarks.processes import listening
from benchmarks.protocols.turns import events_of
from tests.harness.etcd import free_ports


@contextmanager
def rest_agent(relay_to: str = "http://127.0.0.1") -> Iterator[int]:
    """Gives its port."""
    (port,) = free_ports(1)
    with listening([sys.executable, "-m", __spec__.name, str(port), relay_to], port):
        yield port


async def _events(payload: bytes) -> AsyncIterator[bytes]:
    for event in events_of(payload):
        yield b"data: %b\n\n" % event


async def _serve(port: int, onward: Pool) -> None:
    async def answer(request: Request) -> Response:
        if request.target == b"/stream":
            return Response(200, head=EVENT_STREAM_HEADERS, stream=_events(request.body))
        if request.target != b"/relay":
            return Response(200, request.body)
        context = b"reach-context: %b\r\n" % request.headers[b"reach-context"]
        connection = onward.take_idle() or await onward.connect(3)
        head = onward.start_of(b"POST", onward.target) + JSON_HEADER + context
        reply = await connection.exchange(head, request.body)
        return Response(reply.status, reply.body)

    await HttpServer(answer).start("127.0.0.1", port)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), Pool(sys.argv[2])))
