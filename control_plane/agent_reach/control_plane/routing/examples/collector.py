"""Deletes model-written examples that nothing has used for a week.

They cost money, so they outlast an agent that is stopped over a weekend. The start of that week is in
the record, since a replica may not run for so long.
"""

from __future__ import annotations

import time

from msgspec.structs import replace

from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.examples.demand import Demand
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.grace_period import GracePeriod
from agent_reach.control_plane.store.interface import Delete, Put, Store, Write, batches
from agent_reach.control_plane.store.loops import repeat

RETENTION = 7 * 24 * 3600


class ExamplesCollector:
    def __init__(self, store: Store, informer: Informer, demand: Demand, grace: float) -> None:
        self._store, self._informer, self._demand = store, informer, demand
        self._period, self._unused = grace, GracePeriod(grace)

    async def run(self) -> None:
        await repeat("collect unused examples", lambda: self.sweep(time.time()), every=self._period / 4)

    async def sweep(self, now: float) -> None:
        """`now` is in Unix seconds."""
        await self._informer.wait_connected()
        records = self._informer.examples
        used = self._demand.subjects() if records else {}
        # The grace period gives agents time to return after a restore or an outage.
        overdue = set(self._unused.overdue(records.keys() - used.keys(), now))
        writes: list[Write] = []
        for key, record in records.items():
            if key in used and record.unused_since:
                writes.append(Put(key, layout.encode(replace(record, unused_since=0))))
            elif key in overdue and not record.unused_since:
                writes.append(Put(key, layout.encode(replace(record, unused_since=now))))
            elif key in overdue and now - record.unused_since >= RETENTION:
                writes.append(Delete(key))
        read_at = {write.key: self._informer.revision_of(write.key) for write in writes}
        for batch in batches(writes):
            # If another replica wrote first, the next sweep does what is left.
            await self._informer.wait_for(
                await self._store.commit(batch, {w.key: read_at[w.key] for w in batch}) or 0
            )
