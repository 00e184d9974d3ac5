"""Waits on conditions."""

import asyncio
import time


def wait_for(condition, timeout=20, what=None):
    """Polls until `condition()` is truthy, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.01)
    return value


async def until(condition, timeout=20):
    """`wait_for`, for a test that must keep its event loop running."""
    async with asyncio.timeout(timeout):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    return value
