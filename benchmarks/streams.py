"""Load of streamed events: many streams at once, each at the pace of a quick language model."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

import uvloop

from agent_reach.http.client import Pool
from agent_reach.http.message import EVENT_STREAM, JSON_HEADER, Stream
from benchmarks.load import BenchmarkFailed, Post

STREAMS = 40
EVENTS_A_SECOND = 100
_EVENT = (
    b'data: {"id":"chat-20481","choices":[{"index":0,"delta":{"content":" door"},"finish_reason":null}]}\n\n'
)


async def paced_events() -> AsyncIterator[bytes]:
    while True:
        yield _EVENT
        await asyncio.sleep(random.uniform(0.5, 1.5) / EVENTS_A_SECOND)


def cost_an_event(post: Post, meter: Callable[[], float], seconds: int) -> float:
    """How far `meter` goes for each event, once all the streams are open."""
    return uvloop.run(_measure(post, meter, seconds))


async def _measure(post: Post, meter: Callable[[], float], seconds: int) -> float:
    received = 0

    async def read(stream: Stream) -> None:
        nonlocal received
        async for piece in stream:
            received += piece.count(b"data: ")
        raise BenchmarkFailed(f"A stream from {post.url} ended early.")

    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        readers = [tasks.create_task(read(await _open(post, stack))) for _ in range(STREAMS)]
        before, received = meter(), 0
        await asyncio.sleep(seconds)
        cost = (meter() - before) / received
        for reader in readers:
            reader.cancel()
    return cost


async def _open(post: Post, stack: AsyncExitStack) -> Stream:
    pool = Pool(post.url)
    head = pool.start_of(b"POST", pool.target) + JSON_HEADER + b"accept: %b\r\n" % EVENT_STREAM
    reply = await (await pool.connect(10)).exchange(head, post.body)
    if not reply.stream:
        raise BenchmarkFailed(f"{post.url} gave no stream: {reply.status} {reply.body[:500]!r}")
    stack.push_async_callback(reply.stream.aclose)
    return reply.stream
