import asyncio
import json

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import Response

from agent_reach._servers.daemon.address import Address
from agent_reach.control_plane import asgi_server
from agent_reach.errors import Unavailable
from agent_reach.model.limits import MAX_BODY, MAX_HEADERS, body_too_large, headers_too_large

ANY_PORT = Address("127.0.0.1", 0)
POST = b"POST / HTTP/1.1\r\nconnection: close\r\n"
CHUNKED = POST + b"transfer-encoding: chunked\r\n\r\n"


async def echo_size(scope, receive, send):
    await Response(str(len(await Request(scope, receive).body())))(scope, receive, send)


async def exchange(request):
    async with asgi_server.serving_asgi(echo_size, ANY_PORT, "--http") as address, asyncio.timeout(20):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(request)
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        writer.transport.abort()
    return int(head.split()[1]) if head else None, body and json.loads(body)


async def test_a_body_at_the_limit_is_read():
    assert await exchange(POST + b"content-length: %d\r\n\r\n" % MAX_BODY + b"x" * MAX_BODY) == (
        200,
        MAX_BODY,
    )


@pytest.mark.parametrize(
    ("start", "size", "end", "expected"),
    [
        (POST + b"content-length: %d\r\n\r\n" % (MAX_BODY + 1), 0, b"", body_too_large()),
        (CHUNKED + b"%x\r\n" % (2 * MAX_BODY), MAX_BODY + 1, b"", body_too_large()),
        (POST + b"long: ", MAX_HEADERS, b"\r\n\r\n", headers_too_large()),
        (POST + b"endless: ", 20 * MAX_HEADERS, b"", headers_too_large()),
        (b"GET /", MAX_HEADERS, b" HTTP/1.1\r\n\r\n", headers_too_large()),
    ],
)
async def test_a_request_past_a_limit_is_refused_by_name(start, size, end, expected):
    status, problem = await exchange(start + b"x" * size + end)
    assert (status, problem["detail"]) == (expected.status, expected.detail)


async def test_a_health_checker_need_not_send_a_host():
    assert await exchange(b"GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n") == (200, 0)


async def test_what_is_not_http_is_refused():
    status, problem = await exchange(b"hello\r\n")
    assert (status, problem["code"]) == (400, "invalid_request")


async def test_a_slow_request_is_refused_and_an_idle_connection_closed(monkeypatch):
    monkeypatch.setattr(asgi_server, "_REQUEST_SECONDS", 0.05)
    for unfinished in (POST, CHUNKED):
        assert (await exchange(unfinished))[0] == 408
    monkeypatch.setattr(asgi_server, "_IDLE_SECONDS", 0.05)
    assert await exchange(b"") == (None, b"")


async def test_a_request_is_cancelled_when_its_client_leaves_or_the_server_stops():
    running = asyncio.Queue()

    async def stall(scope, receive, send):
        running.put_nowait(asyncio.current_task())
        await asyncio.Event().wait()

    async with asyncio.timeout(20):
        async with asgi_server.serving_asgi(stall, ANY_PORT, "--http") as address:
            writers, tasks = [(await asyncio.open_connection(*address))[1] for _ in range(2)], []
            for writer in writers:
                writer.write(POST + b"\r\n")
                tasks.append(await running.get())
            writers[0].close()
            await asyncio.wait(tasks[:1])
            assert not tasks[1].done()
        await asyncio.wait(tasks)
    writers[1].close()


async def test_a_port_that_is_taken_names_the_flag():
    async with asgi_server.serving_asgi(echo_size, ANY_PORT, "--http") as address:
        with pytest.raises(Unavailable, match="change --http"):
            async with asgi_server.serving_asgi(echo_size, address, "--http"):
                pass


async def test_probes_metrics_and_the_console_share_the_port(replicas):
    url = (await replicas.start(http=ANY_PORT)).addresses["http"]
    async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
        assert (await http.get("/healthz")).json() == {"ok": True}
        assert (await http.head("/readyz")).status_code == 200
        assert (await http.post("/readyz")).status_code == 405
        assert (await http.get("/metrics")).headers[
            "content-type"
        ] == "text/plain; version=0.0.4; charset=utf-8"
        for path, status in (("/", 200), ("/nowhere", 404), ("/api/viewer", 401)):
            reply = await http.get(path)
            assert (reply.status_code, reply.headers["cache-control"]) == (status, "no-cache")
            assert reply.headers["x-content-type-options"] == "nosniff"
