"""How an instance's calls went over the last 15 minutes."""

from __future__ import annotations

from collections import deque

WINDOW_MINUTES = 15

_MIN_SUCCESS_RATE = 0.8
_MIN_CALLS = 5
_PRIOR_CALLS = 2


class History:
    __slots__ = ("_minute_ends", "_minutes", "calls", "failures", "seconds")

    def __init__(self) -> None:
        self.calls = self.failures = 0
        self.seconds = 0.0
        self._minute_ends = 0.0
        # For each minute: when it leaves the window, and the totals as it began.
        self._minutes: deque[tuple[float, int, int, float]] = deque()

    def record(self, *, failed: bool, seconds: float, now: float) -> None:
        if now >= self._minute_ends:
            self.expire(now)
            self._minute_ends = now + 60
            self._minutes.append((now + WINDOW_MINUTES * 60, self.calls, self.failures, self.seconds))
        self.calls += 1
        self.failures += failed
        self.seconds += seconds

    def expire(self, now: float) -> None:
        while self._minutes and self._minutes[0][0] <= now:
            self._minutes.popleft()
            _, calls, failures, seconds = (
                self._minutes[0] if self._minutes else (0, self.calls, self.failures, self.seconds)
            )
            self.calls -= calls
            self.failures -= failures
            self.seconds -= seconds
            self._minutes = deque(
                (ends, c - calls, f - failures, s - seconds) for ends, c, f, s in self._minutes
            )

    @property
    def failing(self) -> bool:
        return self.calls >= _MIN_CALLS and self.calls - self.failures < _MIN_SUCCESS_RATE * self.calls

    @property
    def mean_seconds(self) -> float:
        return self.seconds / self.calls if self.calls else 0.0


def success_rate(histories: list[History], prior: float) -> float:
    """The share of calls that succeeded, starting from `prior` while there are few."""
    calls = sum(history.calls for history in histories)
    return (calls - sum(history.failures for history in histories) + _PRIOR_CALLS * prior) / (
        calls + _PRIOR_CALLS
    )
