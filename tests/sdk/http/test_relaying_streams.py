import asyncio

import httpx
import pytest

from agent_reach.http.client import ReplyLost
from agent_reach.http.message import EVENT_STREAM_HEADERS, Response
from agent_reach.model.limits import MAX_BODY
from tests.harness.waiting import until


def streaming(generator):
    async def handler(_):
        return Response(200, head=EVENT_STREAM_HEADERS, stream=generator())

    return handler


async def open_stream(pool):
    connection = await pool.connect(5)
    return (await connection.exchange(pool.start_of(b"GET", b"/"))).stream


async def test_a_real_client_gets_each_piece_before_the_next_is_made(serve):
    seen = asyncio.Event()

    async def pieces():
        yield b"one"
        await seen.wait()
        yield b""
        yield b"two"

    server, received = await serve(streaming(pieces)), []
    async with (
        httpx.AsyncClient(trust_env=False, verify=False) as client,
        client.stream("GET", server.url) as reply,
    ):
        async for piece in reply.aiter_raw():
            received.append(piece)
            seen.set()
    assert received == [b"one", b"two"]


async def test_a_slow_reader_holds_the_writer_back_and_a_stream_may_pass_the_body_limit(serve, pool_to):
    piece, total, made = bytes(2**16), 5 * MAX_BODY, []

    async def pieces():
        for _ in range(total // len(piece)):
            made.append(len(piece))
            yield piece

    pool = pool_to((await serve(streaming(pieces))).url)
    stream, taken, most_ahead = await open_stream(pool), 0, 0
    for _ in range(2000):  # turns of the loop in which an unchecked writer would finish
        await asyncio.sleep(0)
    async for received in stream:
        most_ahead = max(most_ahead, sum(made) - taken)
        taken += len(received)
    assert taken == total
    assert most_ahead < total / 3
    assert pool.take_idle() is not None


async def test_a_reader_that_leaves_closes_the_source(serve, pool_to):
    closed = []

    async def pieces():
        try:
            yield b"one"
            await asyncio.Future()
        finally:
            closed.append(True)

    stream = await open_stream(pool_to((await serve(streaming(pieces))).url))
    assert await anext(stream) == b"one"
    await stream.aclose()
    await until(lambda: closed)


async def test_a_source_that_fails_does_not_pass_for_finished(serve, pool_to):
    async def pieces():
        yield b"one"
        raise RuntimeError

    stream = await open_stream(pool_to((await serve(streaming(pieces))).url))
    assert await anext(stream) == b"one"
    with pytest.raises(ReplyLost):
        await anext(stream)


async def test_a_stream_may_end_with_its_connection(scripted):
    async def script(_, writer):
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: Text/Event-Stream; charset=utf-8\r\n\r\ndata: 1\n\n")
        writer.close()

    assert [piece async for piece in await open_stream(await scripted(script))] == [b"data: 1\n\n"]


async def test_head_of_a_stream_has_no_body(serve, connect):
    async def pieces():
        yield b"one"

    client = await connect(await serve(streaming(pieces)))
    client.write(b"HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n")
    assert [(await client.head())[0] for _ in range(2)] == [200, 200]
    assert await client.reader.read() == b"one"
