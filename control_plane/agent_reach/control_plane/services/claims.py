"""The Claims service."""

from __future__ import annotations

from agent_reach.control_plane.claims.claim_store import ClaimStore
from agent_reach.control_plane.identity.callers import Context, calling_sidecar
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.v1 import claims_pb2 as pb
from agent_reach.v1.claims_pb2_grpc import ClaimsServicer


class ClaimsService(ClaimsServicer):
    def __init__(self, claims: ClaimStore, informer: Informer) -> None:
        self._claims, self._informer = claims, informer

    async def Acquire(self, request: pb.AcquireRequest, context: Context) -> pb.Claim:
        sidecar = calling_sidecar(context)
        await self._informer.wait_connected()
        if not request.only_look:
            held = await self._claims.acquire(sidecar, request.id, request.subject, request.replaces)
        elif found := await self._claims.get(sidecar, request.id):
            held = found
        else:
            return pb.Claim()
        owner = self._informer.sidecars.get(held.sidecar_id)
        return pb.Claim(
            nonce=held.nonce,
            subject=held.subject.decode(),
            sidecar_id=held.sidecar_id,
            sidecar_address=owner.address if owner else "",
            finished=held.finished,
        )

    async def Finish(self, request: pb.ClaimId, context: Context) -> pb.FinishResponse:
        await self._informer.wait_connected()
        await self._claims.finish(calling_sidecar(context), request)
        return pb.FinishResponse()

    async def Release(self, request: pb.ClaimId, context: Context) -> pb.ReleaseResponse:
        await self._informer.wait_connected()
        await self._claims.release(calling_sidecar(context), request)
        return pb.ReleaseResponse()
