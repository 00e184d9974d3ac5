"""Paces route updates in a burst of changes, such as every sidecar's return after an outage.

Telling each sidecar of each change as it comes would take most of a replica's time, and slow the very
registrations and arrivals that end the burst.
"""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import ExitStack

_CHANGES, _WITHIN_SECONDS = 30, 2.0
_PAUSE_FOR_EACH_SIDECAR = 0.001  # several times what an update costs the replica
_MAX_PAUSE = 2.0


class Debouncer:
    def __init__(self) -> None:
        self._latest: deque[float] = deque(maxlen=_CHANGES)

    def note_change(self, now: float) -> None:
        self._latest.append(now)

    def pause(self, sidecars: int, now: float) -> float:
        """Seconds for which changes should gather between two updates to one of that many sidecars."""
        is_burst = len(self._latest) == _CHANGES and now - self._latest[0] < _WITHIN_SECONDS
        return min(sidecars * _PAUSE_FOR_EACH_SIDECAR, _MAX_PAUSE) if is_burst else 0


class WriteLimiter:
    """Limits how many updates are being written at once."""

    def __init__(self, max_writes: int, max_seconds: float) -> None:
        """A slot is freed after `max_seconds` seconds, so a sidecar that does not read blocks no others."""
        self._free, self._max_seconds = asyncio.Semaphore(max_writes), max_seconds

    async def take(self, held: ExitStack) -> None:
        """Closing `held` frees the slot."""
        await self._free.acquire()
        held.callback(self._free.release)
        held.callback(asyncio.get_running_loop().call_later(self._max_seconds, held.close).cancel)
