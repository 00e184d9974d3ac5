"""Limits the calls that an agent runs at once, and orders those that wait."""

from __future__ import annotations

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable

from agent_reach._servers.model.policy import Concurrency
from agent_reach.errors import Overloaded

# Waiting this long is worth one level of priority, so that a low one is served in the end.
AGEING_SECONDS = 1.0


class ConcurrencyLimiter:
    """Take a slot with `enter`, or else `wait`; `with limiter:` then gives it back."""

    def __init__(
        self, name: str, limits: Concurrency, *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.inflight = 0
        self._name, self._limits, self._clock = name, limits, clock
        # For each priority, its waiters in order of arrival.
        self._queues: dict[int, OrderedDict[asyncio.Future[bool], float]] = {}

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues.values()))

    def configure(self, limits: Concurrency) -> None:
        self._limits = limits
        self._admit_waiters()

    def enter(self) -> bool:
        if self.inflight < self._limits.max_inflight:
            self.inflight += 1
            return True
        return False

    async def wait(self, priority: int, timeout: float) -> bool:
        """Queues for a slot. False if none came in `timeout` seconds. A full queue raises `Overloaded`."""
        if self.queued >= self._limits.max_queued and not self._displace_below(priority):
            raise self._full()
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        self._queues.setdefault(priority, OrderedDict())[waiter] = self._clock()
        timer = loop.call_later(timeout, _give_up, waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled() and not waiter.exception() and waiter.result():
                self.__exit__()  # the slot came in the same turn as the cancellation
            raise
        finally:
            timer.cancel()
            self._unqueue(priority, waiter)
            del waiter  # its error refers to this frame, and that cycle would keep the payload

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.inflight -= 1
        if self._queues:
            self._admit_waiters()

    def _admit_waiters(self) -> None:
        while self._queues and self.inflight < self._limits.max_inflight:
            priority = min(
                self._queues, key=lambda p: next(iter(self._queues[p].values())) - p * AGEING_SECONDS
            )
            waiter = next(iter(self._queues[priority]))
            self._unqueue(priority, waiter)
            if not waiter.done():
                self.inflight += 1
                waiter.set_result(True)

    def _displace_below(self, priority: int) -> bool:
        lowest = min(self._queues, default=priority)
        if lowest >= priority:
            return False
        waiter = next(reversed(self._queues[lowest]))
        self._unqueue(lowest, waiter)
        if not waiter.done():
            waiter.set_exception(self._full())
        return True

    def _unqueue(self, priority: int, waiter: asyncio.Future[bool]) -> None:
        queue = self._queues.get(priority)
        if queue is not None and queue.pop(waiter, None) is not None and not queue:
            del self._queues[priority]

    def _full(self) -> Overloaded:
        return Overloaded(
            f"`{self._name}` is running {self.inflight} calls and its queue of "
            f"{self._limits.max_queued} is full. "
            "Try again later, add a replica, or raise `concurrency` in the policy.",
            limit="max_queued",
        )


def _give_up(waiter: asyncio.Future[bool]) -> None:
    if not waiter.done():
        waiter.set_result(False)
