"""Keeps each claim for 24 to 25 hours, under a lease that it shares with the others of its hour."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Store
from agent_reach.control_plane.store.layout import ClaimLeaseRecord
from agent_reach.control_plane.store.loops import repeat

KEEP_SECONDS = 24 * 3600
_SHARED_FOR = 3600
_LEASE_SECONDS = KEEP_SECONDS + _SHARED_FOR + 60  # the minute covers a slow write


class Retention:
    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self._store, self._clock = store, clock
        self._lease, self._granted_at = 0, 0.0
        self._granting = asyncio.Lock()

    async def lease(self) -> int:
        """The lease for a claim that is made now."""
        async with self._granting:
            now = self._clock()
            if not (self._lease and 0 <= now - self._granted_at < _SHARED_FOR):
                lease = await self._store.grant(_LEASE_SECONDS)
                record = ClaimLeaseRecord(lease, now + _LEASE_SECONDS)
                await self._store.put(f"{layout.CLAIM_LEASES}{lease}", layout.encode(record), lease)
                self._lease, self._granted_at = lease, now
            return self._lease

    def forget(self, lease: int) -> None:
        """Stops using a lease that the store has lost."""
        if self._lease == lease:
            self._lease = 0

    async def run(self) -> None:
        await repeat("remove old claims", self.sweep, every=60)

    async def sweep(self) -> None:
        """A restart or a new leader gives a lease its whole time again, so it might never end by itself."""
        for record in (await layout.read_all(self._store, layout.CLAIM_LEASES, ClaimLeaseRecord)).values():
            if record.ends_at < self._clock():
                await self._store.revoke(record.lease)
