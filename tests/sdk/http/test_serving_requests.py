import asyncio
import json

import httpx
import pytest

from agent_reach.errors import Overloaded
from agent_reach.http.message import Response
from agent_reach.model.limits import MAX_BODY, MAX_HEADERS
from tests.harness.waiting import until

GET = b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"


def post(body, lines=b""):
    return b"POST / HTTP/1.1\r\nhost: x\r\n%bcontent-length: %d\r\n\r\n%b" % (lines, len(body), body)


async def test_a_real_client_sends_plain_chunked_and_largest_bodies_on_one_connection(serve):
    async def pieces():
        yield "你".encode()
        yield b"!"

    server = await serve()
    async with httpx.AsyncClient(base_url=server.url, trust_env=False, verify=False) as client:
        reply = await client.put("/a?b=c", content=b"plain")
        assert (reply.content, reply.headers["x-request"]) == (b"plain", "PUT /a?b=c")
        assert (await client.post("/", content=pieces())).text == "你!"
        assert len((await client.post("/", content=b"x" * MAX_BODY)).content) == MAX_BODY
        assert len(server.connections) == 1


async def test_a_real_client_reads_the_refusal_of_a_body_that_it_is_still_sending(serve):
    server = await serve()
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        reply = await client.post(server.url, content=b"x" * (MAX_BODY + 1))
    assert (reply.status_code, reply.json()["code"]) == (413, "too_large")


@pytest.mark.parametrize(
    ("sent", "status", "says"),
    [
        (b"POST / HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 99999999\r\n\r\n", 413, "16 MiB"),
        (
            b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
            + b"100000\r\n%b\r\n" % bytes(2**20) * 17,
            413,
            "16 MiB",
        ),
        (post(b"", b"x: %b\r\n" % (b"y" * MAX_HEADERS)), 413, "64 KiB"),
        (b"GET / HTTP/1.1\r\nx: " + b"y" * 2 * MAX_HEADERS, 413, "64 KiB"),
        (b"GET /%b HTTP/1.1\r\n\r\n" % (b"y" * MAX_HEADERS), 413, "64 KiB"),
        (
            b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n" + b"x: y\r\n" * 200_000,
            413,
            "64 KiB",
        ),
        (b"hello there\r\n\r\n", 400, "not valid HTTP"),
        (post(b"0\r\n\r\n", b"transfer-encoding: chunked\r\n"), 400, "not valid HTTP"),
        (post(b"ab", b"content-length: 1\r\n"), 400, "not valid HTTP"),
        (b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n", 400, "not valid HTTP"),
    ],
    ids=[
        "declared",
        "chunked",
        "header",
        "endless header",
        "url",
        "trailers",
        "junk",
        "two framings",
        "two lengths",
        "chunk",
    ],
)
async def test_a_bad_request_is_refused_by_name_and_disturbs_no_other(serve, connect, sent, status, says):
    server = await serve()
    bad, good = await connect(server), await connect(server)
    bad.write(sent)
    got, body = await bad.reply()
    assert got == status
    assert says in json.loads(body)["detail"]
    assert await bad.reader.read() == b""
    good.write(post(b"fine"))
    assert await good.reply() == (200, b"fine")


async def test_pipelined_requests_are_answered_in_order_and_then_the_bad_one(serve, connect):
    client = await connect(await serve())
    bodies = [b"%d" % n * 500 for n in range(400)]
    client.write(b"".join(map(post, bodies)) + b"junk\r\n\r\n")
    assert [await client.reply() for _ in bodies] == [(200, body) for body in bodies]
    assert (await client.reply())[0] == 400


async def test_expect_is_answered_before_the_body_is_sent(serve, connect):
    client = await connect(await serve())
    client.write(post(b"late", b"Expect: 100-continue\r\n")[:-4])
    assert await client.head() == (100, {})
    client.write(b"late")
    assert await client.reply() == (200, b"late")


async def test_head_and_no_content_replies_have_no_body(serve, connect):
    async def handler(request):
        return Response(204 if request.method == b"DELETE" else 200, b"body")

    client = await connect(await serve(handler))
    client.write(GET.replace(b"GET", b"HEAD") + GET.replace(b"GET", b"DELETE") + GET)
    assert (await client.head())[1]["content-length"] == "4"
    assert (await client.head())[0] == 204
    assert await client.reply() == (200, b"body")


async def test_an_offer_of_http2_is_declined_and_the_body_kept(serve, connect):
    client = await connect(await serve())
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    client.write(post(b"one", offer) + post(b"", offer) + post(b"three"))
    assert [await client.reply() for _ in range(3)] == [(200, b"one"), (200, b""), (200, b"three")]


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.0\r\n\r\n", post(b"", b"connection: close\r\n")])
async def test_a_client_that_wants_no_keep_alive_is_hung_up_on(serve, connect, sent):
    client = await connect(await serve())
    client.write(sent)
    assert await client.reply() == (200, b"")
    assert await client.reader.read() == b""


async def test_errors_become_problems_that_leak_nothing(serve, connect):
    async def handler(request):
        raise Overloaded("Wait.") if request.body else KeyError("secret")

    client = await connect(await serve(handler))
    client.write(GET + post(b"x"))
    status, body = await client.reply()
    assert (status, json.loads(body)["outcome"], b"secret" in body) == (500, "unknown", False)
    status, headers = await client.head()
    assert (status, headers["retry-after"]) == (503, "1")


async def test_a_handler_is_cancelled_when_its_client_leaves(serve, connect):
    running = []

    async def handler(_):
        running.append(asyncio.current_task())
        await asyncio.Future()

    server = await serve(handler)
    client = await connect(server)
    client.write(GET)
    await until(lambda: running)
    client.writer.close()
    await until(lambda: running[0].cancelled() and not server.connections)


async def test_a_handler_that_ends_in_cancellation_does_not_leave_its_client_waiting(serve, connect):
    async def handler(_):
        raise asyncio.CancelledError

    client = await connect(await serve(handler))
    client.write(GET)
    assert await asyncio.wait_for(client.reader.read(), 5) == b""


@pytest.mark.parametrize("finishes", [True, False])
async def test_closing_gives_running_requests_their_grace_and_no_more(serve, connect, finishes):
    started, release = asyncio.Event(), asyncio.Event()

    async def handler(_):
        started.set()
        await release.wait()
        return Response(200, b"done")

    server = await serve(handler)
    client = await connect(server)
    client.write(GET)
    await started.wait()
    closing = asyncio.create_task(server.close(20 if finishes else 0.02))
    await until(lambda: server.draining)
    if finishes:
        release.set()
    await closing
    assert (await client.reader.read()).endswith(b"done") == finishes


async def test_a_client_that_never_finishes_its_request_is_dropped(serve, connect, monkeypatch):
    monkeypatch.setattr("agent_reach.http.server.SWEEP_SECONDS", 0.005)
    monkeypatch.setattr("agent_reach.http.server_connection._MAX_IDLE_SWEEPS", 10**6)
    monkeypatch.setattr("agent_reach.http.server_connection._LINGER_SECONDS", 0)
    server = await serve()
    slow, idle = await connect(server), await connect(server)
    await until(lambda: len(server.connections) == 2)
    slow.write(GET[:-2])
    await until(lambda: len(server.connections) == 1)
    idle.write(GET)
    assert await idle.reply() == (200, b"")
