"""Publishes in the store which roots this replica has read, so that a rotation can wait for all replicas.

The record also has the address at which other replicas reach this one.
"""

from __future__ import annotations

import asyncio
import secrets
import socket

from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach.control_plane.audit import CONTROL_PLANE, Audit
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.presence import LEASE_SECONDS
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Store
from agent_reach.control_plane.store.layout import ReplicaRecord
from agent_reach.control_plane.store.loops import retry_forever


class ReplicaStatus:
    def __init__(self, authority: Authority, store: Store, informer: Informer, audit: Audit) -> None:
        self._authority, self._store, self._informer, self._audit = authority, store, informer, audit
        self._key, self._lease = layout.REPLICAS + secrets.token_hex(8), 0
        self._audited = authority.roots.tag
        self._changed = asyncio.Event()
        authority.listeners.append(self._changed.set)

    async def replicas(self) -> list[ReplicaRecord]:
        return list((await layout.read_all(self._store, layout.REPLICAS, ReplicaRecord)).values())

    async def others(self) -> list[ReplicaRecord]:
        replicas = await layout.read_all(self._store, layout.REPLICAS, ReplicaRecord)
        return [record for name, record in replicas.items() if layout.REPLICAS + name != self._key]

    async def run(self, address: str, mesh_address: str) -> None:
        name = f"{socket.gethostname()} ({address})"
        while True:
            self._changed.clear()
            await retry_forever("say which roots this replica has", lambda: self._publish(name, mesh_address))
            await wait_for_event(self._changed, LEASE_SECONDS / 5)

    async def _publish(self, name: str, mesh_address: str) -> None:
        await self._informer.wait_connected()
        if not self._lease or not await self._store.refresh(self._lease):
            self._lease = await self._store.grant(LEASE_SECONDS)
        roots = self._authority.roots
        value = layout.encode(ReplicaRecord(name, roots.tag, mesh_address))
        stored = await self._store.get(self._key)
        if not stored or stored.value != value:
            await self._store.put(self._key, value, self._lease)
        if roots.tag != self._audited:
            self._audited = roots.tag
            verb = {"added": "add", "switched": "switch", "steady": "drop"}[roots.stage]
            await self._audit.record(CONTROL_PLANE, f"root.{verb}", f"{roots.tag} at {name}", "")
