"""Keeps claims from filling the store, where they would block the registry.

A shared counter would make every claim contend with every other. So each replica counts the store's
keys, and counts again once it has added a small share of the quota: that share is all it can overshoot.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Store
from agent_reach.errors import Overloaded

# A claim is a few hundred bytes, so these take well under half of etcd's 2 GiB.
DEFAULT_MAX_CLAIMS = 1_000_000
_SHARE = 0.005
_RECOUNT_SECONDS = 5


class ClaimQuota:
    def __init__(self, store: Store, max_claims: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._store, self._max_claims, self._clock = store, max_claims, clock
        self._counts: dict[str, int] = {}  # by prefix
        self._writing: Counter[str] = Counter()
        self._counted_at, self._added = 0.0, 0
        self._counting = asyncio.Lock()

    @asynccontextmanager
    async def reserve(self, tenant_prefix: str) -> AsyncIterator[None]:
        """Reserves quota for one claim while it is written.

        A tenant may hold only as many claims as are still free, so some are always left for others.
        """
        prefixes = layout.CLAIMS, tenant_prefix
        async with self._counting:
            # Counting takes longer the more there are, so it is then done less often.
            stale_at = self._counted_at + _RECOUNT_SECONDS * (
                1 + self._counts.get(layout.CLAIMS, 0) // 50_000
            )
            if self._added >= self._max_claims * _SHARE or self._clock() > stale_at:
                self._counts, self._counted_at, self._added = {}, self._clock(), 0
            for prefix in prefixes:
                if prefix not in self._counts:
                    self._counts[prefix] = self._writing[prefix] + await self._store.count(prefix)
            if self._counts[tenant_prefix] >= self._max_claims - self._counts[layout.CLAIMS]:
                raise Overloaded(
                    "This namespace has used its share of the idempotency keys that the mesh keeps for 24 "
                    "hours. Try later, or raise reach-control's --max-claims.",
                    retry_after=60,
                )
            self._added += 1
            for prefix in prefixes:
                self._counts[prefix] += 1
        self._writing += Counter(prefixes)
        try:
            yield
        finally:
            self._writing -= Counter(prefixes)
