"""Waits that give up without raising."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Returns whether it was set in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await event.wait()
    return False


async def poll_until(done: Callable[[], bool], seconds: float | None = None) -> None:
    """For shutdowns, which can afford to poll so that calls need not signal their end."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not done():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
