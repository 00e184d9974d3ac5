"""Timers for deadlines. They are cheap to add and cancel, since nearly none of them fires.

They share one of the event loop's timers, which is set for the earliest.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_SLACK_SECONDS = 0.01  # lets deadlines that are close together be found in one search


class Timers:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pending: dict[Any, tuple[float, Callable[[Any], object]]] = {}
        self._earliest = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def add(self, deadline: float, subject: T, action: Callable[[T], object]) -> None:
        """Calls `action(subject)` just after `deadline`, in `time.monotonic` seconds."""
        self._pending[subject] = deadline, action
        if deadline < self._earliest:
            self._wake_for(deadline)

    def cancel(self, subject: object) -> None:
        self._pending.pop(subject, None)

    def _wake_for(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._earliest = deadline
        self._timer = self._loop.call_later(deadline + _SLACK_SECONDS - time.monotonic(), self._fire)

    def _fire(self) -> None:
        now, self._earliest = time.monotonic(), math.inf
        for subject, (deadline, action) in list(self._pending.items()):
            if deadline <= now and subject in self._pending:
                del self._pending[subject]
                action(subject)
        if self._pending:
            self._wake_for(min(deadline for deadline, _ in self._pending.values()))
