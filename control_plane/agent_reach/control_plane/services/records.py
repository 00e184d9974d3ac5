"""The Records service: the audit log, backup and restore."""

from __future__ import annotations

import asyncio
import time

from agent_reach.control_plane.audit import Audit
from agent_reach.control_plane.backup.archive import PIECE, Archive
from agent_reach.control_plane.backup.restoration import Restoration, check_unused
from agent_reach.control_plane.identity.authority import ROOT_FILE
from agent_reach.control_plane.identity.callers import Context, admin_actor, token_claims
from agent_reach.control_plane.identity.manager import IdentityManager
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Store
from agent_reach.errors import Forbidden, InvalidRequest, TooLarge
from agent_reach.model.names import within
from agent_reach.v1 import records_pb2 as pb
from agent_reach.v1.records_pb2_grpc import RecordsServicer

_MAX_ENTRIES = 10_000
_MAX_BACKUP = 8 << 30  # the most that etcd is meant to hold


class RecordsService(RecordsServicer):
    def __init__(self, manager: IdentityManager, store: Store, informer: Informer) -> None:
        self._manager, self._tokens = manager, manager.tokens
        self._store, self._informer, self._audit = store, informer, Audit(store)

    async def ListAudit(self, request: pb.ListAuditRequest, context: Context) -> pb.ListAuditResponse:
        scope = token_claims(context, self._tokens).scope
        if not within(namespace := request.namespace or scope, scope):
            raise Forbidden(f"This token sees only `{scope}`. Use a token for the other namespace.")
        if not 1 <= request.limit <= _MAX_ENTRIES:
            raise InvalidRequest(f"Give a `limit` from 1 to {_MAX_ENTRIES:,}.")
        return pb.ListAuditResponse(
            entries=[
                pb.AuditEntry(at=r.at, actor=r.actor, action=r.action, subject=r.subject, scope=r.scope)
                for r in await self._audit.newest(namespace, limit=request.limit, action=request.action)
            ]
        )

    async def Backup(self, request: pb.BackupRequest, context: Context) -> None:  # type: ignore[override]
        content = memoryview(await self._save(admin_actor(context, self._tokens)))
        for start in range(0, len(content), PIECE):
            await context.write(pb.BackupPiece(content=bytes(content[start : start + PIECE])))

    async def Restore(self, request_iterator: object, context: Context) -> pb.RestoreResponse:
        actor = admin_actor(context, self._tokens)
        archive, force = await _receive(context)
        restoration = await asyncio.to_thread(Restoration, archive)
        roots = self._manager.authority.roots
        if restoration.root.fingerprint not in (*roots.fingerprints, *roots.dropped):
            raise Forbidden(
                "The backup is of a mesh with another root, and nothing was changed. "
                f"Start reach-control on an empty store with that mesh's {ROOT_FILE}, then restore."
            )
        await self._informer.wait_connected()
        if not force:
            await check_unused(self._store)
        await self._audit.record(actor, "backup.restore", f"store revision {archive.revision}", "")
        for saved in restoration.revoked:
            self._manager.revocations.merge(saved.until)
        await self._manager.revocations.flush()
        added = await restoration.into(self._store, self._informer)
        return pb.RestoreResponse(
            made_at=archive.made_at,
            added=added,
            unapplied_policy=restoration.unapplied_policy(self._informer),
        )

    async def _save(self, actor: str) -> bytearray:
        items, revision = await self._store.scan(layout.PREFIX)
        await self._audit.record(actor, "backup.create", f"store revision {revision}", "")
        # Restored without its lease, the lock would be held for ever.
        saved = {item.key: item.value for item in items if item.key != layout.EXAMPLES_LOCK}
        return await asyncio.to_thread(Archive(time.time(), revision, saved).to_bytes)


async def _receive(context: Context) -> tuple[Archive, bool]:
    content, force = bytearray(), False
    while isinstance(piece := await context.read(), pb.RestorePiece):
        content += piece.content
        force = piece.force
        if len(content) > _MAX_BACKUP:
            raise TooLarge(f"The backup is over the limit of {_MAX_BACKUP >> 30} GiB. Check the file.")
    return await asyncio.to_thread(Archive.from_bytes, content), force
