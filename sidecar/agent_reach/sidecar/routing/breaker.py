"""A circuit breaker: stops calls to an instance that keeps failing, then restores them gradually."""

from __future__ import annotations

from collections import deque

from agent_reach._servers.model.policy import CircuitBreaker

RAMP_CALLS = 10


class Breaker:
    """Closed, then open, then one probe, then a ramp of successes back to closed."""

    __slots__ = ("_failures", "_probing", "_ramp", "open_until")

    def __init__(self) -> None:
        self.open_until = 0.0  # 0 while closed
        self._failures: deque[float] = deque()
        self._probing = False
        self._ramp = RAMP_CALLS

    def allows(self, now: float) -> bool:
        return not self.open_until or (now >= self.open_until and not self._probing)

    @property
    def share(self) -> float:
        """How much of its weight the instance gets."""
        return self._ramp / RAMP_CALLS

    def begin(self) -> bool:
        """Notes that a call goes out. Returns whether it is the probe, which `end` must be told."""
        if self.open_until:
            self._probing = True
        return self._probing

    def end(self, *, probe: bool, failed: bool | None, settings: CircuitBreaker, now: float) -> None:
        """`failed` is None for a call that says nothing of the instance, such as one that was cancelled."""
        if probe:
            self._probing = False
        if failed is None or (self.open_until and not probe):
            return  # calls that were sent before it opened do not count
        if not failed:
            if probe:
                self.open_until, self._ramp = 0.0, 1
            elif self._ramp < RAMP_CALLS:
                self._ramp += 1
            if self._failures:
                self._failures.clear()
            return
        self._failures.append(now)
        while self._failures[0] < now - settings.window:
            self._failures.popleft()
        if probe or len(self._failures) >= settings.failure_threshold:
            self.open_until, self._ramp = now + settings.recovery, RAMP_CALLS
            self._failures.clear()
