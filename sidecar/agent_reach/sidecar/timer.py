"""Deadlines that cost next to nothing when, as nearly always, they do not fire.

Deadlines that fall in the same 10 ms share one of the event loop's timers.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
Slot = dict[Any, Callable[[Any], object]]

_TICKS_A_SECOND = 100


class Timers:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._slots: dict[int, Slot] = {}

    def add(self, deadline: float, subject: T, action: Callable[[T], object]) -> Slot:
        """Calls `action(subject)` just after `deadline`, in `time.monotonic` seconds.

        To call it off, pop `subject` from the slot that is returned.
        """
        tick = int(deadline * _TICKS_A_SECOND) + 1
        slot = self._slots.get(tick)
        if slot is None:
            slot = self._slots[tick] = {}
            # The extra millisecond covers the loop's coarser clock.
            self._loop.call_later(tick / _TICKS_A_SECOND - time.monotonic() + 0.001, self._fire, tick)
        slot[subject] = action
        return slot

    def _fire(self, tick: int) -> None:
        slot = self._slots.pop(tick)
        while slot:
            subject, action = slot.popitem()
            action(subject)
