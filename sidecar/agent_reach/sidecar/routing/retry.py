"""Whether a failed attempt may be tried again, and after how long."""

from __future__ import annotations

import random

from agent_reach._servers.model.policy import RetryPolicy
from agent_reach.sidecar.link.messages import Reply

_SHARE_OF_CALLS = 0.2
_MIN_PER_SECOND = 3
_MAX_BALANCE = 30


def may_retry(reply: Reply, *, repeatable: bool, settings: RetryPolicy) -> bool:
    """`repeatable` means that running the work twice does no harm."""
    if reply.final:
        return False
    if reply.outcome == "not_started":
        return not reply.code or reply.status >= 500
    return repeatable and (reply.outcome == "unknown" or reply.status in settings.retryable_codes)


def backoff(attempts: int, reply: Reply, settings: RetryPolicy) -> float | None:
    """Seconds before an instance that already failed is tried again; None if it should not be."""
    max_backoff = settings.max_backoff_ms / 1000
    # A full queue will not empty in time, and the caller is better served by a quick refusal.
    if reply.code == "overloaded" or (reply.retry_after or 0) > max_backoff:
        return None
    ceiling = min(
        settings.backoff_base_ms / 1000 * settings.backoff_multiplier ** (attempts - 1), max_backoff
    )
    return max(random.uniform(ceiling / 2, ceiling), reply.retry_after or 0)


class RetryBudget:
    """Keeps retries to a fifth of an agent's calls, over a small floor, so that they cannot swamp it."""

    __slots__ = ("_balance", "_updated", "calls")

    def __init__(self) -> None:
        self.calls = 0  # since the last withdrawal
        self._balance = float(_MAX_BALANCE)
        self._updated = 0.0

    def withdraw(self, now: float) -> bool:
        earned = self.calls * _SHARE_OF_CALLS + (now - self._updated) * _MIN_PER_SECOND
        self._balance, self._updated, self.calls = min(self._balance + earned, _MAX_BALANCE), now, 0
        if self._balance < 1:
            return False
        self._balance -= 1
        return True
