import asyncio
import socket

import pytest

from agent_reach.errors import TooLarge
from agent_reach.http.client import ReplyLost
from agent_reach.model.limits import MAX_BODY, MAX_HEADERS
from tests.harness.http_agent import HttpAgent
from tests.harness.waiting import until

OK = b"HTTP/1.1 200 OK\r\n"
HI = OK + b"content-length: 2\r\n\r\nhi"


async def request(pool, body=b"", method=b"POST"):
    connection = pool.take_idle() or await pool.connect(5)
    return await connection.exchange(pool.start_of(method, pool.target), body)


def answering(reply, *, close=True):
    async def script(_, writer):
        writer.write(reply)
        if close:
            writer.close()

    return script


async def test_a_real_server_gets_every_request_on_one_connection(pool_to):
    with HttpAgent() as agent:
        pool = pool_to(agent.endpoint + "/账单?q=a b")
        for body in (b"", b"small", b"x" * 3_000_000):
            assert (await request(pool, body)).body == body
        assert len(agent.sockets) == 1
        assert agent.requests[0].path == "/invoke/%E8%B4%A6%E5%8D%95?q=a%20b"


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"\r\nhi",
        b"HTTP/1.0 200 OK\r\n\r\nhi",
        OK + b"transfer-encoding: chunked\r\n\r\n1;ext=1\r\nh\r\n1\r\ni\r\n0\r\ntrailer: x\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + HI,
    ],
    ids=["until the end", "HTTP/1.0", "chunked", "after interim replies"],
)
async def test_every_framing_gives_the_body(scripted, reply):
    received = await request(await scripted(answering(reply)))
    assert (received.status, received.body) == (200, b"hi")
    assert not {b"trailer", b"link"} & received.headers.keys()


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        OK,
        HI[:-1],
        OK + b"transfer-encoding: chunked\r\n\r\n2\r\nhi\r\n",
        b"SSH-2.0\r\n",
        b"HTTP/1.1 100 Go\r\n\r\n",
    ],
)
async def test_a_reply_cut_short_is_lost_and_never_passes_for_whole(scripted, reply):
    with pytest.raises(ReplyLost):
        await request(await scripted(answering(reply)))


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"content-length: 99999999\r\n\r\n",
        OK + b"\r\n" + bytes(MAX_BODY + 1),
        OK + b"x: " + b"y" * 2 * MAX_HEADERS,
    ],
    ids=["declared", "undeclared", "headers"],
)
async def test_a_reply_past_a_limit_is_refused_without_waiting_for_its_end(scripted, reply):
    with pytest.raises(TooLarge):
        await request(await scripted(answering(reply, close=False)))


@pytest.mark.parametrize("before", [b"", b"HTTP/1.1 103 Early Hints\r\n\r\n"])
async def test_a_reply_to_head_waits_for_no_body(scripted, before):
    received = await request(await scripted(answering(before + HI[:-2], close=False)), method=b"HEAD")
    assert (received.status, received.headers[b"content-length"], received.body) == (200, b"2", b"")


@pytest.mark.parametrize(
    "reply", [HI + HI, HI.replace(OK, OK + b"connection: close\r\n")], ids=["twice", "close"]
)
async def test_a_connection_in_doubt_is_not_used_again(scripted, reply):
    pool = await scripted(answering(reply, close=False))
    assert (await request(pool)).body == b"hi"
    assert pool.take_idle() is None


async def test_a_connection_is_not_used_again_after_an_early_answer(scripted):
    pool = await scripted(answering(HI, close=False))
    assert (await request(pool, bytes(MAX_BODY))).body == b"hi"
    assert pool.take_idle() is None


async def test_a_connection_that_the_server_closed_while_idle_is_not_offered(scripted):
    pool = await scripted(answering(HI))
    connection = await pool.connect(5)
    await connection.exchange(pool.start_of(b"GET", b"/"))
    await until(connection.transport.is_closing)
    assert pool.take_idle() is None


async def test_idle_connections_expire_by_themselves(serve, pool_to, monkeypatch):
    monkeypatch.setattr("agent_reach.http.client.IDLE_SECONDS", 0.05)
    server = await serve()
    pool = pool_to(server.url)
    assert len(await asyncio.gather(*(request(pool) for _ in range(3)))) == 3
    await until(lambda: not server.connections)
    assert pool.take_idle() is None


async def test_cancelling_an_exchange_closes_its_connection(scripted):
    seen = []

    async def script(reader, _):
        seen.append("request")
        seen.append(await reader.read())

    exchange = asyncio.create_task(request(await scripted(script)))
    await until(lambda: seen)
    exchange.cancel()
    await until(lambda: seen == ["request", b""])


async def test_failing_to_connect_is_told_apart_from_a_lost_reply(pool_to):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError):
            await request(pool_to(f"http://127.0.0.1:{not_listening.getsockname()[1]}"))
