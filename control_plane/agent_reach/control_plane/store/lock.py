"""A lock in the store, for work that one replica should do at a time."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Put, Store, StoreUnavailable

LEASE_SECONDS = 10
_RELEASE_SECONDS = 0.5


async def run_with_lock(store: Store, key: str, work: Callable[[int], Coroutine[Any, Any, None]]) -> None:
    """Does nothing if the lock is held. `work` gets the lock's revision, and is cancelled if it is lost."""
    lease = await store.grant(LEASE_SECONDS)
    try:
        if revision := await store.commit([Put(key, layout.wrap(b""), lease)], {key: 0}):
            await _while_leased(store, lease, asyncio.create_task(work(revision)))
    finally:
        with contextlib.suppress(StoreUnavailable, TimeoutError):  # the lease will run out
            async with asyncio.timeout(_RELEASE_SECONDS):
                await store.revoke(lease)


async def _while_leased(store: Store, lease: int, task: asyncio.Task[None]) -> None:
    try:
        while not (await asyncio.wait([task], timeout=LEASE_SECONDS / 4))[0]:
            if not await store.refresh(lease):
                return
        task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])
