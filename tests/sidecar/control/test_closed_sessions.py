"""A session's channel can close under whoever holds it."""

import asyncio
import weakref
from types import SimpleNamespace

import grpc
import pytest

from agent_reach.errors import Unavailable
from agent_reach.sidecar.control.publisher import Listing, Publisher
from agent_reach.sidecar.control.session import Session, call
from agent_reach.v1.registry_pb2 import DeregisterRequest
from tests.harness.waiting import until


async def test_a_call_on_a_closed_session_is_unavailable(tmp_path):
    async with grpc.aio.insecure_channel(f"unix:{tmp_path}/nobody") as channel:
        session = Session(channel)
    with pytest.raises(Unavailable):
        await call(session.registry.Deregister(DeregisterRequest(key="a")))


async def test_a_closed_session_lets_go_of_its_streams(tmp_path):
    """gRPC keeps a connection open for as long as a call that used it is alive."""
    session, streams = Session(grpc.aio.insecure_channel(f"unix:{tmp_path}/nobody")), weakref.WeakSet()

    async def follow():
        streams.add(stream := asyncio.Event())
        await stream.wait()

    session.depend_on(follow())
    await until(lambda: streams)
    await session.close()
    await until(lambda: not streams)


async def test_the_publisher_retries_on_the_session_that_is_open_by_then():
    used = []

    def session(name):
        async def deregister(*_, **__):
            used.append(name)
            if name == "old":
                raise Unavailable("It broke.")

        return SimpleNamespace(registry=SimpleNamespace(Deregister=deregister))

    control = SimpleNamespace(session=session("old"))
    publisher = Publisher(control)
    publisher.observe("a", Listing(None, healthy=True))
    running = asyncio.create_task(publisher.run())
    await until(lambda: used)
    control.session = session("new")
    await until(lambda: "new" in used)
    running.cancel()
    assert used == ["old", "new"]
