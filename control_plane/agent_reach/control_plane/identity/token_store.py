"""The list of tokens that were made. It holds no secret, and a token works without its entry."""

from __future__ import annotations

import time

from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.audit import Audit, entry
from agent_reach.control_plane.identity.tokens import TokenClaims, Tokens
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Put, Store
from agent_reach.control_plane.store.layout import TokenRecord
from agent_reach.control_plane.store.loops import repeat

_KEPT_AFTER_EXPIRY = 30 * 86400


class TokenStore:
    def __init__(self, tokens: Tokens, store: Store, informer: Informer, audit: Audit) -> None:
        self._tokens, self._store, self._informer, self._audit = tokens, store, informer, audit

    async def create(self, actor: str, claims: TokenClaims) -> Token:
        token = self._tokens.sign(claims)
        now, root = int(time.time()), token.root_fingerprint
        record = TokenRecord(claims.role, claims.scope, claims.agent, now, claims.expires_at, root)
        await self._informer.wait_connected()
        write = Put(layout.TOKENS + claims.id, layout.encode(record))
        await self._audit.commit(entry(actor, "token.create", claims.id, claims.scope), [write], {})
        return token

    async def find(self, token_id: str) -> TokenRecord | None:
        return await layout.read(self._store, layout.TOKENS + token_id, TokenRecord)

    async def listed(self) -> dict[str, TokenRecord]:
        return await layout.read_all(self._store, layout.TOKENS, TokenRecord)

    async def run(self) -> None:
        await repeat("forget old tokens", lambda: self.forget_old(time.time()), every=3600)

    async def forget_old(self, now: float) -> None:
        """Deletes long-expired tokens. One that a sidecar joined with stays, so that it can be revoked."""
        in_use = {sidecar.token_id for sidecar in self._informer.sidecars.values()}
        for token_id, record in (await self.listed()).items():
            if record.expires_at + _KEPT_AFTER_EXPIRY < now and token_id not in in_use:
                await self._store.delete(layout.TOKENS + token_id)
