"""Stores and removes labels. One call's labels are one record, so they are stored all or none."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
from collections.abc import Sequence, Set

from msgspec.structs import replace

from agent_reach._servers.model.identity import tenant_of
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.feedback.labels import Labeller, newest_first
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import (
    MAX_COMMIT_WRITES,
    Delete,
    Put,
    Store,
    StoreUnavailable,
    Write,
)
from agent_reach.control_plane.store.layout import FeedbackRecord, StoredLabel
from agent_reach.errors import NotFound, TooLarge
from agent_reach.model.limits import MAX_LABELS
from agent_reach.model.names import within
from agent_reach.v1.routing_pb2 import Feedback

# For a tenant: a top-level namespace with all below it.
MAX_TEXT_BYTES = 4 * 1024 * 1024
_MAX_PACKED_BYTES = 1024 * 1024

Listed = list[tuple[FeedbackRecord, StoredLabel]]


class FeedbackStore:
    def __init__(self, store: Store, informer: Informer) -> None:
        self._store, self._informer = store, informer
        self._writing = asyncio.Lock()

    def listed(self, caller: str) -> Listed:
        return newest_first(r for r in self._informer.feedback.values() if within(r.scope, caller))

    async def add(self, scope: str, given: Sequence[Feedback]) -> Listed:
        if len(given) > MAX_LABELS:
            raise TooLarge(
                f"The list is over the limit of {MAX_LABELS:,} labels. Send the most telling ones."
            )
        labels = await asyncio.to_thread(Labeller(self._informer, scope).labels, given)
        if not labels:
            return []
        key = layout.FEEDBACK + secrets.token_hex(12)
        async with self._writing:
            while True:
                await self._informer.wait_connected()
                earlier = list(self._informer.feedback.values())
                order = max((record.order for record in earlier), default=0) + 1
                record = FeedbackRecord(scope, order, time.time(), labels)
                _check_room(record, earlier)
                if await self._commit([Put(key, _packed(record))]):
                    break
            # Readers skip replaced labels, so one that stays behind only takes up room.
            with contextlib.suppress(StoreUnavailable):
                await self._erase({label.id for label in labels}, before=order)
        return [(record, label) for label in labels]

    async def remove(self, caller: str, ids: Sequence[str]) -> Listed:
        async with self._writing:
            known = {label.id: (record, label) for record, label in self.listed(caller)}
            if unknown := [label_id for label_id in ids if label_id not in known]:
                raise NotFound(
                    f"No feedback that you may list has the id {unknown[0][:40]!r}. Nothing was removed. "
                    "List the feedback for its ids."
                )
            removed = [known[label_id] for label_id in dict.fromkeys(ids)]
            await self._erase(set(ids), before=max((record.order for record, _ in removed), default=0) + 1)
        return removed

    async def _erase(self, ids: Set[str], *, before: int) -> None:
        await self._informer.wait_connected()
        while writes := self._next_erasures(ids, before):
            await self._commit(writes)

    def _next_erasures(self, ids: Set[str], before: int) -> list[Write]:
        """Oldest first, so that a failure halfway never brings back a replaced label."""
        writes: list[Write] = []
        size = 0
        for key, record in sorted(self._informer.feedback.items(), key=lambda pair: pair[1].order):
            kept = [label for label in record.labels if label.id not in ids]
            if record.order < before and len(kept) < len(record.labels):
                packed = layout.pack(replace(record, labels=kept))
                size += len(packed)
                if writes and (size > _MAX_PACKED_BYTES or len(writes) == MAX_COMMIT_WRITES - 1):
                    break
                writes.append(Put(key, packed) if kept else Delete(key))
        return writes

    async def _commit(self, writes: list[Write]) -> bool:
        """False if another replica wrote first. Either way, the informer then shows what was written."""
        turn = layout.FEEDBACK_TURN
        expected = self._informer.revision_of(turn)
        revision = await self._store.commit([*writes, Put(turn, layout.wrap(b""))], {turn: expected})
        if revision is not None:
            await self._informer.wait_for(revision)
            return True
        winner = await self._store.get(turn)
        if not winner or winner.revision < expected:
            raise StoreUnavailable("The store was wiped or restored just now. Try again.")
        await self._informer.wait_for(winner.revision)
        return False


def _check_room(new: FeedbackRecord, earlier: list[FeedbackRecord]) -> None:
    tenant = tenant_of(new.scope)
    held = newest_first([new, *(record for record in earlier if tenant_of(record.scope) == tenant)])
    size = sum(len(label.query.encode()) for _, label in held)
    if len(held) > MAX_LABELS or size > MAX_TEXT_BYTES:
        raise TooLarge(
            f"{f'`{tenant}` with the namespaces below it' if tenant else 'The mesh-wide scope'} may hold "
            f"{MAX_LABELS:,} labels and {MAX_TEXT_BYTES >> 20} MiB of queries, and this would make "
            f"{len(held):,} and {size / 2**20:.1f} MiB. Nothing was stored. Remove some feedback first."
        )


def _packed(record: FeedbackRecord) -> bytes:
    if len(packed := layout.pack(record)) > _MAX_PACKED_BYTES:
        raise TooLarge(
            f"The list is over the limit of {_MAX_PACKED_BYTES >> 20} MiB, compressed. "
            "Nothing was stored. Send it in several parts."
        )
    return packed
