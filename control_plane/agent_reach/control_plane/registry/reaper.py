"""Removes what has been abandoned for a whole grace period.

Time counts only while this replica is connected to the store. After an outage every lease may have
expired through no fault of the sidecars, and they need time to come back.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Set

from agent_reach.control_plane.audit import CONTROL_PLANE, Audit
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.registrar import instance_entry, removal
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.grace_period import GracePeriod
from agent_reach.control_plane.store.interface import Delete, Store
from agent_reach.control_plane.store.loops import repeat

log = logging.getLogger(__name__)


class Reaper:
    def __init__(self, store: Store, informer: Informer, grace: float) -> None:
        self._store, self._informer, self._period = store, informer, grace
        self._sidecars, self._parts = GracePeriod(grace), GracePeriod(grace)
        self._audit = Audit(store)
        informer.listeners.append(lambda changed: self._sidecars.reset(changed.sidecars))

    async def run(self) -> None:
        await repeat(
            "remove dead sidecars", lambda: self.sweep(time.monotonic()), every=min(self._period / 4, 5)
        )

    async def sweep(self, now: float) -> None:
        informer = self._informer
        known = informer.sidecars.keys() | {i.record.sidecar_id for i in informer.instances.values()}
        dead = self._sidecars.overdue({each for each in known if not informer.leases_of(each)}, now)
        left_over = self._parts.overdue(self._unused_parts(), now)
        if informer.connected_since is not None and now - informer.connected_since >= self._period:
            for sidecar_id in dead:
                await self._remove(sidecar_id)
            for key in left_over:
                await self._remove_part(key)

    def _unused_parts(self) -> Set[str]:
        used = {key for instance in self._informer.instances.values() for key in instance.record.part_keys}
        return {key for key in self._informer.items if key.startswith(layout.DOCUMENTS)} - used

    async def _remove_part(self, key: str) -> None:
        # The commit that puts a part to use does not rewrite it, so make sure that the informer is current.
        listing = await self._store.scan(layout.INSTANCES, values=False)
        await self._informer.wait_for(max((item.revision for item in listing.items), default=0))
        if key in self._unused_parts():
            await self._store.delete(key)

    async def _remove(self, sidecar_id: str) -> None:
        informer, sidecar_key = self._informer, layout.SIDECARS + sidecar_id
        if informer.leases_of(sidecar_id):
            return
        still_dead = {sidecar_key: informer.revision_of(sidecar_key)}
        hosted = [
            (informer.items[layout.INSTANCES + k], informer.instances[k])
            for k in informer.hosted_by(sidecar_id)
        ]
        for item, instance in hosted:
            change = instance_entry(CONTROL_PLANE, "agent.expire", instance.document.agent.key)
            if not await self._audit.commit(
                change, removal(item, instance.record), still_dead | {item.key: item.revision}
            ):
                return
        if await self._store.commit([Delete(sidecar_key)], still_dead):
            log.info("Removed the silent sidecar %s and its %d instances", sidecar_id, len(hosted))
