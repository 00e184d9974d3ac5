"""Assembles a replica's tokens, certificates and revocations, and runs their background tasks."""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path

from agent_reach._servers.daemon.data_folder import write_private
from agent_reach.control_plane.audit import CONTROL_PLANE, Audit
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.interceptor import AuthInterceptor
from agent_reach.control_plane.identity.replica_status import ReplicaStatus
from agent_reach.control_plane.identity.revocations import Revocations
from agent_reach.control_plane.identity.token_store import TokenStore
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.registrar import Registrar
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Put, Store
from agent_reach.control_plane.store.loops import repeat
from agent_reach.errors import Forbidden

TOKEN_FILE = "admin.token"

log = logging.getLogger(__name__)


class IdentityManager:
    def __init__(
        self, authority: Authority, store: Store, informer: Informer, audit: Audit, data: Path
    ) -> None:
        self.authority, self._store, self._informer, self._data = authority, store, informer, data
        self.revocations = Revocations(authority, store, informer, data)
        self.tokens = Tokens(authority, self.revocations)
        self.token_store = TokenStore(self.tokens, store, informer, audit)
        self.interceptor = AuthInterceptor(authority, self.revocations)
        self.replica_status = ReplicaStatus(authority, store, informer, audit)

    async def claim_store(self) -> None:
        """Replicas with different roots would split the mesh in two, so the store remembers the first."""
        roots = self.authority.roots
        ours = Put(layout.ROOT, layout.encode(layout.RootRecord(roots.signer.fingerprint)))
        await self._store.commit([ours], {layout.ROOT: 0})
        item = await self._store.get(layout.ROOT)
        if not item or (stored := layout.decode(item, layout.RootRecord).fingerprint) in roots.fingerprints:
            return
        if stored not in roots.dropped:
            raise Forbidden(
                f"The store belongs to a mesh with another root than {self.authority.file}. Replace that "
                "file with the root.pem of the replica that started first, or share its --data. "
                "For a new mesh, use an empty store."
            )
        await self._store.commit([ours], {layout.ROOT: item.revision})

    def write_admin_token(self) -> None:
        write_private(self._data / TOKEN_FILE, f"{self.tokens.admin().reveal()}\n".encode())

    async def run(self, registrar: Registrar, address: str, mesh_address: str) -> None:
        self.authority.listeners.append(self._rewrite_admin_token)
        self.revocations.listeners.append(self._rewrite_admin_token)
        claimed_with = self.authority.roots.dropped

        async def reconcile() -> None:
            nonlocal claimed_with
            if (dropped := self.authority.roots.dropped) != claimed_with:
                await self.claim_store()
                claimed_with = dropped
            for sidecar_id, record in list(self._informer.sidecars.items()):
                if self.interceptor.revocation(sidecar_id, record.token_id):
                    for key in list(self._informer.hosted_by(sidecar_id)):
                        await registrar.deregister(sidecar_id, key, CONTROL_PLANE)

        await asyncio.gather(
            self.authority.follow_file(),
            self.revocations.run(),
            self.token_store.run(),
            self.replica_status.run(address, mesh_address),
            repeat("remove the routes of revoked sidecars", reconcile, every=0.5),
        )

    def _rewrite_admin_token(self) -> None:
        try:
            self.write_admin_token()
        except OSError as error:
            log.error("Cannot write %s: %s.", self._data / TOKEN_FILE, error.strerror)
