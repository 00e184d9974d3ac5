"""Takes, finishes and frees claims. Each change is one conditional write."""

from __future__ import annotations

import hashlib
import re
from contextlib import nullcontext

from msgspec.structs import replace

from agent_reach._servers.model.identity import SidecarIdentity, tenant_of
from agent_reach.control_plane.claims.quota import ClaimQuota
from agent_reach.control_plane.claims.retention import Retention
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Delete, LeaseExpired, Put, Store
from agent_reach.control_plane.store.layout import ClaimRecord
from agent_reach.errors import Forbidden, InvalidRequest, TooLarge
from agent_reach.v1.claims_pb2 import ClaimId

MAX_SUBJECT = 64
_KEY = re.compile(r"[0-9a-fA-F]{1,64}")
_NONCE = re.compile(r"[ -~]{1,64}")


class ClaimStore:
    def __init__(self, store: Store, quota: ClaimQuota, retention: Retention) -> None:
        self._store, self._quota, self._retention = store, quota, retention

    async def acquire(
        self, sidecar: SidecarIdentity, claim: ClaimId, subject: str, replaces: str = ""
    ) -> ClaimRecord:
        """Takes the claim if it is free. Returns the claim in force, which may be another sidecar's."""
        key = _key(sidecar, claim)
        if len(subject.encode()) > MAX_SUBJECT:
            raise TooLarge(f"A claim's subject is over the limit of {MAX_SUBJECT} bytes. Send a digest.")
        while True:
            if item := await self._store.get(key):
                held = layout.decode(item, ClaimRecord)
                if held.finished or held.nonce != replaces or held.nonce == claim.nonce:
                    return held
            async with nullcontext() if item else self._quota.reserve(_tenant_prefix(claim)):
                ours = ClaimRecord(claim.nonce, subject.encode(), sidecar.id, await self._retention.lease())
                try:
                    if await self._store.commit([_put(key, ours)], {key: item.revision if item else 0}):
                        return ours
                except LeaseExpired:
                    self._retention.forget(ours.lease)

    async def get(self, sidecar: SidecarIdentity, claim: ClaimId) -> ClaimRecord | None:
        return await layout.read(self._store, _key(sidecar, claim), ClaimRecord)

    async def finish(self, sidecar: SidecarIdentity, claim: ClaimId) -> None:
        await self._settle(sidecar, claim, finished=True)

    async def release(self, sidecar: SidecarIdentity, claim: ClaimId) -> None:
        await self._settle(sidecar, claim, finished=False)

    async def _settle(self, sidecar: SidecarIdentity, claim: ClaimId, *, finished: bool) -> None:
        key = _key(sidecar, claim)
        while item := await self._store.get(key):
            held = layout.decode(item, ClaimRecord)
            if held.finished or (held.sidecar_id, held.nonce) != (sidecar.id, claim.nonce):
                return
            write = _put(key, replace(held, finished=True)) if finished else Delete(key)
            if await self._store.commit([write], {key: item.revision}):
                return


def _put(key: str, record: ClaimRecord) -> Put:
    return Put(key, layout.encode(record), record.lease)


def _key(sidecar: SidecarIdentity, claim: ClaimId) -> str:
    if not (_KEY.fullmatch(claim.key) and _NONCE.fullmatch(claim.nonce)):
        raise InvalidRequest("A claim needs a key of 1 to 64 hex digits, and a nonce of 1 to 64 characters.")
    if not sidecar.may_host(claim.namespace, claim.agent):
        raise Forbidden(
            "A sidecar may claim keys only for agents that it may host. Join with a token for that agent."
        )
    return _tenant_prefix(claim) + _digest(claim.namespace, claim.agent, claim.key)


def _tenant_prefix(claim: ClaimId) -> str:
    return f"{layout.CLAIMS}{_digest(tenant_of(claim.namespace))}/"


def _digest(*names: str) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(name.encode()).digest() for name in names)).hexdigest()[:32]
