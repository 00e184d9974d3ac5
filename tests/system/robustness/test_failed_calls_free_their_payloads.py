"""A failed call's payload is freed at once, since a sidecar collects garbage seldom."""

import asyncio
import gc
import time
import weakref

import pytest

from agent_reach._servers.model.policy import Concurrency
from agent_reach.errors import Overloaded
from agent_reach.http.client import Pool, ReplyLost
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.hosting.concurrency_limiter import ConcurrencyLimiter
from agent_reach.sidecar.link.client import ClientEnd
from agent_reach.sidecar.link.messages import Ping
from tests.harness.http_agent import HttpAgent


class Payload:
    pass


async def time_out_on_a_link():
    await ClientEnd(lambda *_: None, Timers(), lambda _: None).request(Ping(), 0, time.monotonic())


async def lose_an_agents_reply():
    with HttpAgent(lambda call: call.hang_up()) as agent:
        pool = Pool(agent.endpoint)
        await (await pool.connect(10)).exchange(pool.start_of(b"POST", b"/"))


async def lose_a_place_in_the_queue():
    limiter = ConcurrencyLimiter("agent", Concurrency(max_inflight=1, max_queued=1))
    limiter.enter()
    higher = asyncio.create_task(limiter.wait(10, 10))
    try:
        await limiter.wait(0, 10)
    finally:
        higher.cancel()


@pytest.mark.parametrize("fail", [time_out_on_a_link, lose_an_agents_reply, lose_a_place_in_the_queue])
async def test_with_no_garbage_collection(fail):
    async def call(payload):
        try:
            await fail()
        except (TimeoutError, ReplyLost, Overloaded):
            return weakref.ref(payload)

    gc.disable()
    try:
        payload = await call(Payload())
        await asyncio.sleep(0)  # the loop holds the future that woke this task until its turn ends
        assert payload() is None
    finally:
        gc.enable()
