"""A watch ends when its member is given up, whenever that happens: a silent one leaves routes stale."""

import asyncio

import grpc
import pytest

from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.control_plane.store.interface import StoreUnavailable

NO_LEADER = grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, None, None, "etcdserver: no leader")


async def test_a_watch_that_is_still_opening_ends_too(etcd):
    store = EtcdStore(etcd.addresses)
    for turns in range(1, 10):
        watching = asyncio.create_task(anext(store.watch("/key", (await store.scan("/key")).revision)))
        for _ in range(turns):
            await asyncio.sleep(0)
        store._failed(store._members[0], NO_LEADER)  # no real failure can be timed to a turn of the loop
        assert (await asyncio.wait([watching], timeout=10))[0], f"hung after {turns} turns"
        with pytest.raises(StoreUnavailable):
            watching.result()
    await store.close()
