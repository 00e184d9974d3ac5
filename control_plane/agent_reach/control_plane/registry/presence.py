"""Records in the store which sidecars have a live stream to this replica.

Each has a key under this replica's one lease, so heartbeats cost no writes. The key names the lease:
when a sidecar moves, the replica that it left cannot delete what the new one wrote.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import (
    MAX_COMMIT_WRITES,
    Delete,
    LeaseExpired,
    Put,
    Store,
    Write,
)
from agent_reach.control_plane.store.layout import SidecarRecord
from agent_reach.control_plane.store.loops import repeat, retry_forever

LEASE_SECONDS = 15


@dataclass(eq=False)
class SidecarStream:
    record: SidecarRecord
    recorded: asyncio.Event = field(default_factory=asyncio.Event)  # set once the informer shows it


class Presence:
    def __init__(self, store: Store, informer: Informer, *, lease_seconds: int = LEASE_SECONDS) -> None:
        self._store, self._informer, self._lease_seconds = store, informer, lease_seconds
        self._lease = 0
        self._streams: dict[str, list[SidecarStream]] = {}  # a new one may open before the old one times out
        self._unchecked: set[str] = set()
        self._wake = asyncio.Event()
        informer.listeners.append(lambda changed: self._check(changed.sidecars))

    @contextlib.contextmanager
    def track(self, sidecar_id: str, record: SidecarRecord) -> Iterator[SidecarStream]:
        stream = SidecarStream(record)
        self._streams.setdefault(sidecar_id, []).append(stream)
        self._check({sidecar_id})
        try:
            yield stream
        finally:
            self._streams[sidecar_id].remove(stream)
            if not self._streams[sidecar_id]:
                del self._streams[sidecar_id]
            self._check({sidecar_id})

    def address_of(self, sidecar_id: str) -> str | None:
        return record.address if (record := self._informer.sidecars.get(sidecar_id)) else None

    async def run(self) -> None:
        """When this stops, the keys stay until the lease ends, which gives sidecars time to move."""
        await self._informer.loaded.wait()
        await retry_forever("take a lease", self._keep_lease)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat("refresh the lease", self._keep_lease, every=self._lease_seconds / 5))
            while await self._wake.wait():
                self._wake.clear()
                while self._unchecked:
                    await retry_forever("record which sidecars are live", self._reconcile_some)

    def _check(self, sidecar_ids: set[str]) -> None:
        self._unchecked |= sidecar_ids
        self._wake.set()

    async def _keep_lease(self) -> None:
        if not self._lease or not await self._store.refresh(self._lease):
            self._lease = await self._store.grant(self._lease_seconds)
            self._check(set(self._streams))

    async def _reconcile_some(self) -> None:
        await self._informer.wait_connected()
        batch = set(islice(self._unchecked, MAX_COMMIT_WRITES // 2))
        self._unchecked -= batch
        streams = [stream for sidecar_id in batch for stream in self._streams.get(sidecar_id, ())]
        try:
            if writes := [write for sidecar_id in batch for write in self._writes_for(sidecar_id)]:
                await self._informer.wait_for(await self._store.commit(writes) or 0)
        except BaseException as error:
            self._unchecked |= batch
            if isinstance(error, LeaseExpired):
                await self._keep_lease()
            raise
        for stream in streams:
            stream.recorded.set()

    def _writes_for(self, sidecar_id: str) -> Iterator[Write]:
        live_key = f"{layout.LIVE}{sidecar_id}/{self._lease}"
        leases = self._informer.leases_of(sidecar_id)
        if sidecar_id not in self._streams:
            if self._lease in leases:
                yield Delete(live_key)
            return
        stream, stored = self._streams[sidecar_id][-1], self._informer.sidecars.get(sidecar_id)
        if self._lease not in leases:
            yield Put(live_key, b"", self._lease)
        # An old stream gives way to another replica's, which may know a newer address.
        is_authoritative = not stream.recorded.is_set() or leases == {self._lease}
        # Rewriting the record of a suspect also defeats a reaper that is about to remove it.
        if not stored or not leases or (is_authoritative and stored != stream.record):
            yield Put(layout.SIDECARS + sidecar_id, layout.encode(stream.record))
