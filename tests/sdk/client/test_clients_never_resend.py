"""The clients against a sidecar that misbehaves, which a plain HTTP server stands in for."""

import asyncio
import inspect
import socket
import threading

import pytest

import agent_reach
from agent_reach import (
    AsyncReachClient,
    InvalidRequest,
    InvalidResponse,
    OutcomeUnknown,
    ReachClient,
    TooLarge,
    Unavailable,
)
from agent_reach.errors import error_classes
from agent_reach.model.limits import MAX_BODY
from tests.harness.http_agent import HttpAgent

IDS = ("agent", "instance", "capability", "message_id", "trace_id", "context_lifecycle_id")
REPLY = {"result": 1, "usage": {}, "replayed": False, **dict.fromkeys(IDS, "x")}


@pytest.fixture(params=[ReachClient, AsyncReachClient])
def kind(request):
    return request.param


@pytest.fixture
def fake():
    with HttpAgent(lambda request: request.reply(REPLY)) as server:
        server.url = server.endpoint.removesuffix("/invoke")
        yield server


async def call(client, *args, **options):
    reply = client.call(*args, **options)
    return await reply if inspect.isawaitable(reply) else reply


async def test_no_sidecar_is_not_started_and_says_how_to_start_one(kind):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="reachctl up") as failed:
            await call(kind(f"http://127.0.0.1:{not_listening.getsockname()[1]}"), "a")
    assert failed.value.outcome == "not_started"


async def test_a_lost_reply_on_a_reused_connection_is_unknown_and_not_sent_again(kind, fake):
    client = kind(fake.url)
    await call(client, "a")
    fake.behaviour = lambda request: request.hang_up()
    with pytest.raises(OutcomeUnknown):
        await call(client, "a")
    assert (len(fake.requests), len(fake.sockets)) == (2, 1)


async def test_a_connection_closed_while_idle_costs_no_call(kind, fake):
    client = kind(fake.url)
    await call(client, "a")
    next(iter(fake.sockets)).shutdown(socket.SHUT_RDWR)
    await asyncio.sleep(0.001)  # the loop reads its sockets before it fires a timer
    assert (await call(client, "a")).result == 1
    assert (len(fake.requests), len(fake.sockets)) == (2, 2)


async def test_a_frozen_sidecar_does_not_hold_a_call_that_has_a_timeout(kind, fake, monkeypatch):
    monkeypatch.setattr("agent_reach._client.operations._GRACE_SECONDS", 0)
    thawed = threading.Event()
    fake.behaviour = lambda _: thawed.wait(20)
    with pytest.raises(OutcomeUnknown, match="timed out"):
        await call(kind(fake.url), "a", timeout="50ms")
    thawed.set()


async def test_a_stream_cut_short_does_not_pass_for_finished(kind, fake):
    def behaviour(request):
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        request.wfile.write(head + b"9\r\ndata: 1\n\n\r\n")
        request.hang_up()

    async def take():
        return next(stream) if kind is ReachClient else await anext(stream)

    fake.behaviour, stream = behaviour, kind(fake.url).stream("a")
    assert await take() == 1
    with pytest.raises(OutcomeUnknown):
        await take()


@pytest.mark.parametrize(("body", "status"), [(b"<html>", 200), (b"<html>", 404), (b"[]", 500), (b"{}", 500)])
async def test_a_server_that_is_no_sidecar_is_named(kind, fake, body, status):
    fake.behaviour = lambda request: request.reply(body, status)
    with pytest.raises(InvalidResponse, match="names a sidecar"):
        await call(kind(fake.url), "a")


async def test_a_bad_request_is_refused_before_it_is_sent(kind, fake):
    client, loop = kind(fake.url), []
    loop.append(loop)
    for options, error in [
        ({"idempotency_key": "a\r\nreach-context: b"}, InvalidRequest),
        ({"idempotency_key": ""}, InvalidRequest),
        ({"payload": object()}, InvalidRequest),
        ({"payload": "\ud800"}, InvalidRequest),
        ({"timeout": -1}, InvalidRequest),
        ({"payload": loop}, TooLarge),
        ({"payload": "x" * MAX_BODY}, TooLarge),
    ]:
        with pytest.raises(error):
            await call(client, "a", **options)
    assert fake.requests == []


def test_one_async_client_serves_one_loop_after_another(fake):
    client = AsyncReachClient(fake.url)
    assert [asyncio.run(client.call("a")).result for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8899", "https://127.0.0.1", "http://127.0.0.1:x", "http://127.0.0.1/v1"]
)
def test_a_bad_address_is_named(kind, url):
    with pytest.raises(InvalidRequest, match="REACH_URL"):
        kind(url)


def test_every_error_class_is_exported():
    assert all(getattr(agent_reach, error.__name__) is error for error in error_classes())
    assert all(hasattr(agent_reach, name) for name in agent_reach.__all__)
