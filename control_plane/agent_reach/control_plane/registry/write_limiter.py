"""Limits how many updates are being written at once."""

from __future__ import annotations

import asyncio
from contextlib import ExitStack


class WriteLimiter:
    def __init__(self, max_writes: int, max_seconds: float) -> None:
        """A slot is freed after `max_seconds` seconds, so a sidecar that does not read blocks no others."""
        self._free, self._max_seconds = asyncio.Semaphore(max_writes), max_seconds

    async def take(self, held: ExitStack) -> None:
        """Closing `held` frees the slot."""
        await self._free.acquire()
        held.callback(self._free.release)
        held.callback(asyncio.get_running_loop().call_later(self._max_seconds, held.close).cancel)
