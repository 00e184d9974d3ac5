"""Removes what has been abandoned for a whole grace period.

Time counts only while this replica is connected to the store. After an outage every lease may have
expired through no fault of the sidecars, and they need time to come back.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Set

from agent_reach.control_plane.audit import CONTROL_PLANE, Audit
from agent_reach.control_plane.registry.informer import Changed, Mirror
from agent_reach.control_plane.registry.registrar import instance_entry, removal
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.grace_period import Grace
from agent_reach.control_plane.store.interface import Delete, Store
from agent_reach.control_plane.store.loops import repeat

log = logging.getLogger(__name__)


class Reaper:
    def __init__(self, store: Store, mirror: Mirror, grace: float) -> None:
        self._store, self._mirror, self._period = store, mirror, grace
        self._sidecars, self._parts = Grace(grace), Grace(grace)
        self._audit = Audit(store)
        mirror.listeners.append(self._notice)

    async def run(self) -> None:
        await repeat(
            "remove dead sidecars", lambda: self.sweep(time.monotonic()), every=min(self._period / 4, 5)
        )

    async def sweep(self, now: float) -> None:
        mirror = self._mirror
        known = mirror.sidecars.keys() | {i.record.sidecar_id for i in mirror.instances.values()}
        dead = self._sidecars.overdue({each for each in known if not mirror.leases_of(each)}, now)
        left_over = self._parts.overdue(self._unused_parts(), now)
        if mirror.connected_since is not None and now - mirror.connected_since >= self._period:
            for sidecar_id in dead:
                await self._remove(sidecar_id)
            for key in left_over:
                await self._remove_part(key)

    def _notice(self, changed: Changed) -> None:
        self._sidecars.forgive(changed.sidecars)

    def _unused_parts(self) -> Set[str]:
        used = {key for instance in self._mirror.instances.values() for key in instance.record.part_keys}
        return {key for key in self._mirror.items if key.startswith(layout.DOCUMENTS)} - used

    async def _remove_part(self, key: str) -> None:
        # The commit that puts a part to use does not rewrite it, so make sure that the mirror is current.
        listing = await self._store.scan(layout.INSTANCES, values=False)
        await self._mirror.reach(max((item.revision for item in listing.items), default=0))
        if key in self._unused_parts():
            await self._store.delete(key)

    async def _remove(self, sidecar_id: str) -> None:
        mirror, sidecar_key = self._mirror, layout.SIDECARS + sidecar_id
        if mirror.leases_of(sidecar_id):
            return
        still_dead = {sidecar_key: mirror.revision_of(sidecar_key)}
        hosted = [
            (mirror.items[layout.INSTANCES + k], mirror.instances[k]) for k in mirror.hosted_by(sidecar_id)
        ]
        for item, instance in hosted:
            change = instance_entry(CONTROL_PLANE, "agent.expire", instance.document.agent.key)
            if not await self._audit.commit(
                change, removal(item, instance.record), still_dead | {item.key: item.revision}
            ):
                return
        if await self._store.commit([Delete(sidecar_key)], still_dead):
            log.info("Removed the silent sidecar %s and its %d instances", sidecar_id, len(hosted))
