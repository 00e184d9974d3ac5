"""Waits out a grace period before something is thrown away."""

from __future__ import annotations

from collections.abc import Iterable


class GracePeriod:
    def __init__(self, period: float) -> None:
        self._period = period
        self._since: dict[str, float] = {}

    def overdue(self, unwanted: Iterable[str], now: float) -> list[str]:
        """The names that have been in `unwanted` at every call for a whole period."""
        self._since = {name: self._since.get(name, now) for name in unwanted}
        return [name for name, since in self._since.items() if now - since >= self._period]

    def reset(self, names: Iterable[str]) -> None:
        for name in names:
            self._since.pop(name, None)
