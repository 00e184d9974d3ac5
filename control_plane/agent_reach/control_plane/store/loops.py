"""Retry and periodic loops that survive any outage of the store."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Store, StoreUnavailable

T = TypeVar("T")

log = logging.getLogger(__name__)


async def retry_forever(doing: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries until the store lets `attempt` finish. Says why it failed, at most every ten seconds."""
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task
    pause, quiet_until, cancellations = 0.0, 0.0, task.cancelling()
    while True:
        started = loop.time()
        try:
            return await attempt()
        except StoreUnavailable as error:
            if task.cancelling() > cancellations:  # grpc drops a cancellation that meets a failing call
                raise asyncio.CancelledError from None
            if loop.time() >= quiet_until:
                log.warning("Cannot %s, and will keep trying: %s", doing, error.detail)
                quiet_until = loop.time() + 10
        pause = 0.05 if loop.time() - started > 1 else min(pause * 2 + 0.05, 1)
        await asyncio.sleep(pause)


async def repeat(doing: str, attempt: Callable[[], Awaitable[None]], *, every: float) -> None:
    while True:
        await asyncio.sleep(every)
        await retry_forever(doing, attempt)


async def compact_periodically(store: Store, *, every: float = 60) -> None:
    """Keeps one period of history. etcd keeps all of it unless told, and stops at its quota."""
    previous = 0

    async def compact() -> None:
        nonlocal previous
        current = (await store.scan(layout.ROOT, values=False)).revision
        if 0 < previous <= current:
            await store.compact(previous)
        previous = current

    await repeat("compact the store", compact, every=every)
