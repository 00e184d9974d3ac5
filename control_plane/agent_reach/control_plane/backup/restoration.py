"""Restores by adding what the store lacks. Nothing is overwritten or deleted.

That makes it safe beside live replicas and sidecars, and safe to run again after a failure. It also
cannot free an idempotency key or undo a revocation that is later than the backup.
"""

from __future__ import annotations

import asyncio
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from agent_reach.control_plane.backup.archive import Archive
from agent_reach.control_plane.policy.revisions import Policies
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import (
    MAX_COMMIT_BYTES,
    MAX_COMMIT_WRITES,
    Item,
    Put,
    ScanResult,
    Store,
)
from agent_reach.control_plane.store.layout import ClaimLeaseRecord, ClaimRecord
from agent_reach.errors import Conflict, InvalidRequest

_KINDS = {
    "instances": layout.INSTANCES,
    "sidecars": layout.SIDECARS,
    "feedback": layout.FEEDBACK,
    "examples": layout.EXAMPLES,
    "claims": layout.CLAIMS,
    "vectors": layout.VECTORS,
    "audit": layout.AUDIT,
}
# These describe a store and its connections. With its own epoch, a new store shows sidecars that it
# is not the one that they knew, so they keep the routes that it lacks until those are registered again.
_NOT_RESTORED = (layout.ROOT, layout.EPOCH, layout.LIVE, layout.FEEDBACK_TURN, layout.REPLICAS)
_RESTORED_APART = (
    layout.POLICY,
    layout.POLICY_HISTORY,
    layout.CLAIMS,
    layout.CLAIM_LEASES,
    layout.INSTANCES,
    layout.DOCUMENTS,
    layout.REVOCATIONS,
)


class Restoration:
    """The constructor decodes the essential records, so a bad backup is refused before any write."""

    def __init__(self, archive: Archive) -> None:
        self._items = [Item(key, value, archive.revision) for key, value in archive.items.items()]
        self._saved, self._values = Informer(), archive.items
        self._added: Counter[str] = Counter()
        try:
            self._saved.load(ScanResult(self._under(layout.WATCHED), archive.revision))
            self._claims = {i.key: layout.decode(i, ClaimRecord) for i in self._under(layout.CLAIMS)}
            self._leases = [layout.decode(i, ClaimLeaseRecord) for i in self._under(layout.CLAIM_LEASES)]
            self.revoked = [
                layout.decode(i, layout.RevocationsRecord) for i in self._under(layout.REVOCATIONS)
            ]
            roots = [layout.decode(i, layout.RootRecord) for i in self._items if i.key == layout.ROOT]
        except layout.UnreadableRecord as error:
            raise InvalidRequest(f"This release cannot read the backup. {error.detail}") from None
        if not roots or len(self._under(layout.PREFIX)) != len(self._items):
            raise InvalidRequest("The backup is damaged: its keys are not a mesh's. Use another copy.")
        [self.root] = roots

    async def into(self, store: Store, informer: Informer) -> Counter[str]:
        """Restores access rules first, and vectors before the texts that need them."""
        await self._restore_policy(store, informer)
        plain = (i for i in self._items if not i.key.startswith(_NOT_RESTORED + _RESTORED_APART))
        await self._add(store, (Put(item.key, item.value) for item in plain))
        await self._restore_claims(store)
        await informer.wait_for(await self._add(store, self._instances_missing_from(informer)))
        return self._added

    def unapplied_policy(self, informer: Informer) -> str:
        """The backup's policy if another is in force, else "". The store's history may not have it."""
        return "" if self._saved.policy == informer.policy else self._saved.policy_record.document

    async def _restore_policy(self, store: Store, informer: Informer) -> None:
        if self._saved.policy_record.revision:
            await informer.wait_for(await Policies(store).put_back(self._saved.policy_record))
            if informer.policy_record.revision == self._saved.policy_record.revision:
                await self._add(store, (Put(i.key, i.value) for i in self._under(layout.POLICY_HISTORY)))

    async def _restore_claims(self, store: Store) -> None:
        """A lease belongs to one store, so each is granted again for the time that it had left."""
        leases = {}
        for old in self._leases:
            if (left := old.ends_at - time.time()) > 0:
                lease = leases[old.lease] = await store.grant(math.ceil(left))
                await store.put(
                    f"{layout.CLAIM_LEASES}{lease}", layout.encode(replace(old, lease=lease)), lease
                )
        await self._add(
            store,
            (
                Put(key, layout.encode(replace(claim, lease=leases[claim.lease])), leases[claim.lease])
                for key, claim in self._claims.items()
                if claim.lease in leases
            ),
        )

    def _instances_missing_from(self, informer: Informer) -> Iterator[Put]:
        for key, (saved, _) in self._saved.instances.items():
            if key not in informer.instances:
                # Under new keys, which no removal of the old instance can delete.
                record = replace(saved, upload=secrets.token_hex(12))
                yield from map(Put, record.part_keys, (self._values[part] for part in saved.part_keys))
                yield Put(layout.INSTANCES + key, layout.encode(record))

    async def _add(self, store: Store, puts: Iterable[Put]) -> int:
        """Returns the revision of the last commit, or 0."""
        revision = 0
        for batch in _commits(puts):
            while batch and not (revision := await store.commit(batch, {put.key: 0 for put in batch}) or 0):
                held = await store.get_many([put.key for put in batch])
                batch = [put for put, item in zip(batch, held, strict=True) if not item]
            self._added.update(
                k for put in batch for k, prefix in _KINDS.items() if put.key.startswith(prefix)
            )
        return revision

    def _under(self, prefix: str) -> list[Item]:
        return [item for item in self._items if item.key.startswith(prefix)]


async def check_unused(store: Store) -> None:
    """Sidecars and a policy do not count: a mesh that was started just now has them."""
    kinds = ("instances", "feedback", "claims")
    counts = await asyncio.gather(*(store.count(_KINDS[kind]) for kind in kinds))
    if held := [f"{kind}: {count:,}" for kind, count in zip(kinds, counts, strict=True) if count]:
        raise Conflict(
            f"The store is in use ({', '.join(held)}), and nothing was changed. "
            "To add what it lacks from the backup, run this again with --force."
        )


def _commits(puts: Iterable[Put]) -> Iterator[list[Put]]:
    batch: list[Put] = []
    size = 0
    for put in puts:
        weight = 2 * len(put.key.encode()) + len(put.value)  # the key is in the condition too
        if batch and (size + weight > MAX_COMMIT_BYTES or len(batch) == MAX_COMMIT_WRITES):
            yield batch
            batch, size = [], 0
        batch.append(put)
        size += weight
    yield batch
