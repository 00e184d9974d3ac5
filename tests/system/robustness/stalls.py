"""Measures when a client's own event loop did not run, so that the mesh is not blamed for that time."""

import asyncio
import time
from itertools import takewhile

_TICK_SECONDS = 0.02


class StallMeter:
    def __init__(self):
        self._stalls, self._due = [], time.monotonic()
        self._tick()

    def since(self, moment):
        """The start and end of each stall after `moment`, including one that has only just ended."""
        self._look()
        return tuple(takewhile(lambda stall: stall[1] > moment, reversed(self._stalls)))

    def close(self):
        self._timer.cancel()

    def _look(self):
        if (now := time.monotonic()) > self._due + _TICK_SECONDS:
            self._stalls.append((self._due, now))
            self._due = now

    def _tick(self):
        self._look()
        self._due = time.monotonic() + _TICK_SECONDS
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
