"""The Access service."""

from __future__ import annotations

import re
import time
from collections import Counter

from msgspec.structs import asdict

from agent_reach.control_plane.audit import Audit
from agent_reach.control_plane.identity.callers import Context, admin_actor
from agent_reach.control_plane.identity.manager import IdentityManager
from agent_reach.control_plane.identity.tokens import MAX_LIFETIME
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.errors import InvalidRequest, NotFound
from agent_reach.v1 import access_pb2 as pb
from agent_reach.v1.access_pb2_grpc import AccessServicer

_ID = re.compile("[0-9a-f]{16}")


class AccessService(AccessServicer):
    def __init__(self, manager: IdentityManager, informer: Informer, audit: Audit) -> None:
        self._manager, self._tokens, self._informer, self._audit = manager, manager.tokens, informer, audit

    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        admin_actor(context, self._tokens)
        users = Counter(sidecar.token_id for sidecar in self._informer.sidecars.values())
        signer, response = self._manager.authority.roots.signer, pb.ListTokensResponse()
        response.tokens.add(id=self._tokens.admin_claims().id, role="admin", root=signer.fingerprint)
        listed = await self._manager.token_store.listed()
        for token_id, record in sorted(listed.items(), key=lambda each: each[1].created_at):
            fields = {name: value for name, value in asdict(record).items() if name != "format"}
            response.tokens.add(id=token_id, **fields)
        for token in response.tokens:
            token.sidecars, token.status = users[token.id], self._status(token)
        return response

    async def RevokeToken(self, request: pb.RevokeRequest, context: Context) -> pb.RevokeResponse:
        actor, token_id = admin_actor(context, self._tokens), request.id
        users = [each for each, record in self._informer.sidecars.items() if record.token_id == token_id]
        scope, usable_until = "", time.time() + MAX_LIFETIME
        if token_id != self._tokens.admin_claims().id:
            if record := await self._manager.token_store.find(_checked(token_id, "token list")):
                scope, usable_until = record.scope, record.expires_at
            elif not (users or request.unlisted):
                raise _unknown("token", token_id, "token list")
        await self._manager.revocations.add(token_id, usable_until)
        await self._audit.record(actor, "token.revoke", token_id, scope)
        return pb.RevokeResponse(sidecars=sorted(users), token_id=token_id)

    async def RevokeSidecar(self, request: pb.RevokeRequest, context: Context) -> pb.RevokeResponse:
        actor = admin_actor(context, self._tokens)
        record = self._informer.sidecars.get(_checked(request.id, "sidecars"))
        if not (record or request.unlisted):
            raise _unknown("sidecar", request.id, "sidecars")
        await self._manager.revocations.add(request.id)
        await self._audit.record(actor, "sidecar.revoke", request.id, record.scope if record else "")
        return pb.RevokeResponse(sidecars=[request.id], token_id=record.token_id if record else "")

    async def GetRoots(self, request: pb.GetRootsRequest, context: Context) -> pb.RootsInUse:
        admin_actor(context, self._tokens)
        manager = self._manager
        roots = manager.authority.roots
        response = pb.RootsInUse(tag=roots.tag, stage=roots.stage)
        for replica in await manager.replica_status.replicas():
            response.replicas.add(name=replica.name, tag=replica.roots_tag)
        for sidecar_id, record in sorted(self._informer.sidecars.items()):
            if not manager.interceptor.revocation(sidecar_id, record.token_id):
                response.sidecars.add(name=sidecar_id, tag=record.roots_tag)
        return response

    def _status(self, token: pb.ListedToken) -> str:
        if token.id in self._manager.revocations:
            return "revoked"
        if 0 < token.expires_at <= time.time():
            return "expired"
        return "valid" if token.root in self._manager.authority.roots.fingerprints else "root dropped"


def _checked(id_: str, listing: str) -> str:
    if not _ID.fullmatch(id_):
        raise InvalidRequest(
            f"{id_!r:.30} is not an id that can be revoked. `reachctl {listing}` shows them."
        )
    return id_


def _unknown(kind: str, id_: str, listing: str) -> NotFound:
    return NotFound(
        f"No {kind} with the id {id_} is listed. See `reachctl {listing}`, or add --unlisted if it is right."
    )
