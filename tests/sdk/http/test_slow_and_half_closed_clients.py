"""Clients that send slowly, never read, or close one side keep no socket and little memory."""

import asyncio
import json
import socket
import ssl

import pytest
import trustme

from agent_reach.http.message import EVENT_STREAM_HEADERS, Response
from agent_reach.http.server import HttpServer
from agent_reach.http.tunnel import open_tunnel
from agent_reach.model.limits import MAX_BODY
from tests.harness.waiting import until

GET = b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"
OFFER = b"connection: upgrade\r\nupgrade: h2c\r\n"


def post(body, lines=b""):
    return b"POST / HTTP/1.1\r\nhost: x\r\n%bcontent-length: %d\r\n\r\n%b" % (lines, len(body), body)


class Held:
    """A handler that echoes once it is released."""

    def __init__(self):
        self.release, self.tasks = asyncio.Event(), []

    async def __call__(self, request):
        self.tasks.append(asyncio.current_task())
        await self.release.wait()
        return Response(200, request.body)


def let_time_pass(server, seconds):
    for _ in range(seconds // 5):
        for connection in list(server.connections):
            connection.close_if_stalled()


async def only_connection(server):
    (connection,) = await until(lambda: server.connections)
    return connection


@pytest.mark.parametrize("count", [1, 40])
async def test_a_client_that_closes_its_sending_side_gets_its_replies(serve, connect, count):
    server = await serve(held := Held())
    client, connection = await connect(server), await only_connection(server)
    client.write(b"".join(post(b"%d" % n) for n in range(count)))
    client.writer.write_eof()
    await until(lambda: connection._sent_early > 1 or count > 1)
    held.release.set()
    replies = await client.reader.read()
    assert replies.count(b"HTTP/1.1 200 OK\r\n") == replies.count(b"H") == count
    assert replies.endswith(b"\r\n\r\n%d" % (count - 1))
    await until(lambda: not server.connections)


async def test_a_client_that_closes_one_side_and_then_the_other_has_left(serve, connect):
    server = await serve(held := Held())
    client = await connect(server)
    client.write(GET)
    client.writer.write_eof()
    assert await client.reader.readexactly(1) == b"H"
    client.writer.close()
    await until(lambda: held.tasks[0].cancelled() and not server.connections)


@pytest.mark.parametrize("sent", [GET[:-2], post(b"body")[:-1], post(b"body", OFFER)[:-1]])
async def test_a_request_that_is_cut_short_is_refused(serve, connect, sent):
    server = await serve()
    client = await connect(server)
    client.write(post(b"whole") + sent)
    client.writer.write_eof()
    assert await client.reply() == (200, b"whole")
    status, body = await client.reply()
    assert (status, "ended before" in json.loads(body)["detail"]) == (400, True)
    await until(lambda: not server.connections)


@pytest.mark.parametrize("before", [b"", GET])
async def test_a_slow_request_is_told_the_limit_and_an_idle_client_has_longer(serve, connect, before):
    server = await serve()
    slow, connection = await connect(server), await only_connection(server)
    idle = await connect(server)
    slow.write(before + GET[:-2])
    await until(lambda: connection._target and not connection.task and len(server.connections) == 2)
    if before:
        await slow.reply()
    let_time_pass(server, 65)
    status, body = await slow.reply()
    assert (status, "a minute" in json.loads(body)["detail"]) == (408, True)
    idle.write(GET)
    assert await idle.reply() == (200, b"")
    let_time_pass(server, 605)
    await until(lambda: not server.connections)


@pytest.mark.parametrize("streams", [False, True])
async def test_a_client_that_never_reads_is_dropped(serve, streams):
    async def endless():
        while True:
            yield bytes(2**16)

    async def handler(_):
        return Response(200, bytes(MAX_BODY), EVENT_STREAM_HEADERS, endless() if streams else None)

    server = await serve(handler)
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(GET)
        connection = await only_connection(server)
        await until(lambda: connection._writable)
        task = connection.task
        await until(lambda: let_time_pass(server, 605) or not server.connections)
        await until(task.cancelled)


async def test_a_client_that_waits_for_long_work_is_not_dropped(serve, connect):
    server = await serve(held := Held())
    client = await connect(server)
    client.write(post(b"late"))
    await until(lambda: held.tasks)
    let_time_pass(server, 3600)
    held.release.set()
    assert await client.reply() == (200, b"late")


@pytest.mark.parametrize(("size", "lines", "count"), [(2**21, b"", 6), (2**14, OFFER, 400)])
async def test_requests_behind_a_running_one_stay_unread(serve, connect, size, lines, count):
    server = await serve(held := Held())
    client, connection = await connect(server), await only_connection(server)
    client.write(post(bytes(size), lines) * count)
    await until(lambda: connection._waiting)
    for _ in range(2000):  # turns of the loop in which an unchecked reader would take them all
        await asyncio.sleep(0)
    assert len(connection._waiting) * size <= 2**21
    held.release.set()
    for _ in range(count):
        assert await client.reply() == (200, bytes(size))


async def test_an_offer_of_http2_changes_nothing_else_in_a_request(serve, connect):
    client = await connect(await serve())
    lines = OFFER + b"expect: 100-continue\r\nset-cookie: a\r\nset-cookie: b\r\n"
    client.write(post(b"one", lines).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert await client.head() == (100, {})
    assert await client.reply() == (200, b"one")
    assert await client.reader.read() == b""


async def test_a_tunnel_carries_what_came_with_its_request_and_a_half_close(serve, connect):
    behind = await serve()

    async def handler(_):
        return Response(200, tunnel=await open_tunnel("127.0.0.1", behind.port, request=b"", timeout=20))

    client = await connect(await serve(handler))
    client.write(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n%b" % (behind.port, post(b"early")))
    client.writer.write_eof()
    assert await client.head() == (200, {})
    assert await client.reply() == (200, b"early")
    assert await client.reader.read() == b""
    await until(lambda: not behind.connections)


async def test_a_refusal_over_tls_ends_its_connection(cleanup, monkeypatch):
    monkeypatch.setattr("agent_reach.http.server_connection._LINGER_SECONDS", 0)
    authority = trustme.CA()
    ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(ours)
    authority.configure_trust(theirs)
    server = HttpServer(Held())
    await server.start("127.0.0.1", 0, ours)
    cleanup.push_async_callback(server.close)
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port, ssl=theirs)
    cleanup.callback(writer.transport.abort)
    writer.write(b"junk\r\n\r\n")
    assert (await asyncio.wait_for(reader.read(), 20)).startswith(b"HTTP/1.1 400")
