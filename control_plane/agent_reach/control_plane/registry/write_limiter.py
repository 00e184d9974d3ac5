"""Limits how many updates are being written at once."""

from __future__ import annotations

import asyncio
from contextlib import ExitStack


class WriteLimiter:
    def __init__(self, at_once: int, longest: float) -> None:
        """A turn lapses after `longest` seconds, so that sidecars which do not read hold up no others."""
        self._free, self._longest = asyncio.Semaphore(at_once), longest

    async def take(self, held: ExitStack) -> None:
        """Closing `held` ends the turn."""
        await self._free.acquire()
        held.callback(self._free.release)
        held.callback(asyncio.get_running_loop().call_later(self._longest, held.close).cancel)
