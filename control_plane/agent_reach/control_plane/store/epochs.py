"""Lets a sidecar tell whether the store still has everything that the sidecar was sent.

A revision cannot show that: a restored store soon counts past the revisions that it lost. So a replica
begins an epoch whenever it connects, noting where the last one ended. Whoever saw an epoch that the
store does not list, or saw it run past that end, knows of writes that are lost.
"""

from __future__ import annotations

import secrets

from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Put, Store
from agent_reach.control_plane.store.layout import EpochRecord

_MAX_KEPT = 32  # an older one is taken for lost, which only delays removals


async def begin_epoch(store: Store) -> None:
    """Must come before this replica's other writes, which would hide where the last one ended."""
    while True:
        items, revision = await store.scan(layout.EPOCH)
        ended = []
        if items:
            last = layout.decode(items[0], EpochRecord)
            ended = [(last.id, revision), *last.ended[: _MAX_KEPT - 1]]
        write = Put(layout.EPOCH, layout.encode(EpochRecord(secrets.token_hex(6), ended)))
        if await store.commit([write], {layout.EPOCH: items[0].revision if items else 0}):
            return


def lineage(epoch: EpochRecord) -> str:
    """A snapshot's `store_id`: the epoch, then each earlier one as ID@LAST_REVISION, with spaces between."""
    return " ".join([epoch.id, *(f"{earlier}@{end}" for earlier, end in epoch.ended)])
