"""A replica must stop when it is told to, also while its store is down."""

import asyncio
import contextlib

from agent_reach.control_plane.store.interface import StoreUnavailable
from agent_reach.control_plane.store.loops import retry_forever
from tests.harness.waiting import until


async def test_a_retry_ends_though_its_cancellation_came_out_as_a_failure():
    attempts = []

    async def fail_as_grpc_may():
        attempts.append(None)
        if len(attempts) == 1:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            raise StoreUnavailable("The store is down.")

    retrying = asyncio.create_task(retry_forever("refresh the lease", fail_as_grpc_may))
    await until(lambda: attempts)
    retrying.cancel()
    await asyncio.wait([retrying])
    assert retrying.cancelled()
