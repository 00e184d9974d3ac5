"""The policy's revisions in the store: the current one, and a bounded history."""

from __future__ import annotations

import hashlib
import logging
import time
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from agent_reach._servers.model.policy import Policy, read_policy_file
from agent_reach.control_plane.audit import CONTROL_PLANE, Audit, entry
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Delete, Put, Store, Write
from agent_reach.control_plane.store.layout import PolicyRecord, Provenance
from agent_reach.errors import Conflict, NotFound, TooLarge
from agent_reach.model.codec import to_json
from agent_reach.v1.registry_pb2 import PolicyRevision

MAX_KEPT = 50
MAX_POLICY = 256 * 1024  # two revisions, escaped, must fit one commit
_MAX_NOTE = 500

log = logging.getLogger(__name__)

UNSET = PolicyRecord(0, to_json(Policy()).decode(), 0.0, "the defaults")


class Seed(NamedTuple):
    """The file given as --policy."""

    policy: Policy
    digest: str

    @classmethod
    def read(cls, path: Path) -> Seed:
        policy = read_policy_file(path)
        # The bytes, not the policy: a release with a new default must not make the file look changed.
        return cls(
            policy, hashlib.sha256(path.read_bytes() if path.is_file() else to_json(policy)).hexdigest()
        )


class Applied(NamedTuple):
    record: PolicyRecord
    store_revision: int


class Policies:
    def __init__(self, store: Store) -> None:
        self._store, self._audit = store, Audit(store)

    async def get(self, revision: int = 0) -> PolicyRecord:
        """A revision that is still kept, or the current one for 0."""
        current, _ = await self._current()
        if revision in (0, current.revision):
            return current
        if record := await layout.read(self._store, _history_key(revision), PolicyRecord):
            return record
        raise NotFound(f"The policy has no revision {revision}. `reachctl policy history` lists those kept.")

    async def history(self) -> list[PolicyRecord]:
        """Newest first."""
        current, _ = await self._current()
        older = await layout.read_all(self._store, layout.POLICY_HISTORY, PolicyRecord)
        kept = [record for record in reversed(older.values()) if record.revision < current.revision]
        return [current, *kept] if current.revision else []

    async def apply(
        self, policy: Policy, note: str, based_on: int | None = None, actor: str = CONTROL_PLANE
    ) -> Applied:
        while True:
            current, stored_at = await self._current()
            if based_on not in (None, current.revision):
                raise Conflict(
                    f"The policy is now at revision {current.revision}, not {based_on}. "
                    "Look at `reachctl policy diff`, then apply it again."
                )
            record = _successor(current, policy, note)
            if revision := await self._replace(current, stored_at, record, actor):
                return Applied(record, revision)

    async def seed(self, seed: Seed) -> None:
        """Applies the file unless it is the one last applied, so a restart undoes no later change."""
        while True:
            current, stored_at = await self._current()
            if current.provenance.file_digest == seed.digest:
                return None
            record = _successor(current, seed.policy, "reach-control --policy")
            provenance = Provenance(seed.digest, record.applied_at, _after(current.provenance.rank))
            if await self._replace(current, stored_at, replace(record, provenance=provenance)):
                return log.info("Applied the policy file as revision %d", record.revision)

    async def put_back(self, copy: PolicyRecord) -> int:
        """Restores a policy if the store has lost it. Returns the store revision of the policy in force."""
        while True:
            current, stored_at = await self._current()
            if not (record := to_restore(current, copy)):
                return stored_at
            if revision := await self._replace(current, stored_at, record, action="policy.restore"):
                log.warning("The store had lost a policy. Revision %d now holds.", record.revision)
                return revision

    async def _replace(
        self,
        current: PolicyRecord,
        stored_at: int,
        record: PolicyRecord,
        actor: str = CONTROL_PLANE,
        action: str = "policy.apply",
    ) -> int | None:
        writes: list[Write] = [Put(layout.POLICY, layout.encode(record))]
        if current.revision:
            writes.append(Put(_history_key(current.revision), layout.encode(current)))
        # A policy that is put back may skip revisions, and so push several out.
        expired = range(
            max(1, current.revision - MAX_KEPT + 1), min(current.revision, record.revision - MAX_KEPT + 1)
        )
        writes += [Delete(_history_key(revision)) for revision in expired]
        change = entry(actor, action, f"revision {record.revision}: {record.note}".removesuffix(": "), "")
        return await self._audit.commit(change, writes, {layout.POLICY: stored_at})

    async def _current(self) -> tuple[PolicyRecord, int]:
        item = await self._store.get(layout.POLICY)
        return (layout.decode(item, PolicyRecord), item.revision) if item else (UNSET, 0)


def to_message(record: PolicyRecord) -> PolicyRevision:
    return PolicyRevision(
        revision=record.revision, document=record.document, applied_at=record.applied_at, note=record.note
    )


def to_restore(current: PolicyRecord, copy: PolicyRecord) -> PolicyRecord | None:
    """What must replace `current`, given that `copy` was once in force. None if nothing was lost."""
    ours, theirs = current.provenance, copy.provenance
    lost = (
        theirs.rank > ours.rank if theirs.file_digest == ours.file_digest else theirs.made_at > ours.made_at
    )
    # Sidecars refuse a policy older than their copy, so even the current one may need a later time.
    if not lost and copy.applied_at <= current.applied_at:
        return None
    return replace(
        copy if lost else current,
        revision=max(copy.revision, current.revision + 1),
        applied_at=_after(max(copy.applied_at, current.applied_at)),
    )


def _successor(current: PolicyRecord, policy: Policy, note: str) -> PolicyRecord:
    document = to_json(policy.to_send())
    if len(document) > MAX_POLICY:
        raise TooLarge(f"The policy is over the limit of {MAX_POLICY >> 10} KiB. Merge grants or overrides.")
    now = max(time.time(), _after(current.applied_at))  # replicas' clocks differ
    provenance = Provenance(current.provenance.file_digest, now, now)
    return PolicyRecord(current.revision + 1, document.decode(), now, note[:_MAX_NOTE], provenance)


def _after(moment: float) -> float:
    return moment + 0.001


def _history_key(revision: int) -> str:
    return f"{layout.POLICY_HISTORY}{revision:020}"
