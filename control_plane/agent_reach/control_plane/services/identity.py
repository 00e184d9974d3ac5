"""The Identity service."""

from __future__ import annotations

import asyncio
import contextlib

import grpc
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import Encoding

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.identity.callers import (
    Context,
    bearer_token,
    calling_cert,
    calling_sidecar,
    token_claims,
)
from agent_reach.control_plane.identity.certificates import requested_key, sidecar_id_of
from agent_reach.control_plane.identity.manager import IdentityManager
from agent_reach.control_plane.identity.token_review import TokenReviewer, is_jwt
from agent_reach.errors import Forbidden
from agent_reach.v1 import identity_pb2 as pb
from agent_reach.v1.identity_pb2_grpc import IdentityServicer


class IdentityService(IdentityServicer):
    def __init__(self, manager: IdentityManager, mesh_address: Address, pods: TokenReviewer | None) -> None:
        self._pods = pods
        self._authority, self._tokens, self._mesh_address = manager.authority, manager.tokens, mesh_address
        self._interceptor, self._revocations = manager.interceptor, manager.revocations
        self._trust_changed = asyncio.Event()
        self._authority.listeners.append(self._announce)
        self._revocations.listeners.append(self._announce)

    async def Join(self, request: pb.JoinRequest, context: Context) -> pb.Certificate:
        if not is_jwt(token := bearer_token(context)):
            claims = token_claims(context, self._tokens)
        elif self._pods:
            claims = await self._pods.claims_of(token)
        else:
            raise Forbidden(
                "ServiceAccount tokens need `reach-control --kubernetes-audience`. Use a join token."
            )
        claims.require_more_than_reading()
        key = requested_key(request.signing_request)
        return self._certify(key, SidecarIdentity(sidecar_id_of(key), claims.scope, claims.agent), claims.id)

    async def Locate(self, request: pb.LocateRequest, context: Context) -> pb.Location:
        address = self._mesh_address
        return pb.Location(host="" if address.is_wildcard else address.host, port=address.port)

    async def Renew(self, request: pb.RenewRequest, context: Context) -> pb.Certificate:
        identity, cert = calling_sidecar(context), calling_cert(context)
        return self._certify(cert.key, identity, cert.token_id)

    async def FollowTrust(self, request: pb.Revoked, context: Context) -> None:  # type: ignore[override]
        calling_sidecar(context)
        self._revocations.restore_from(request)
        with contextlib.suppress(grpc.aio.InternalError):  # the sidecar has left
            while True:
                changed = self._trust_changed
                await context.write(
                    pb.Trust(roots_tag=self._authority.roots.tag, revoked=self._revocations.sealed())
                )
                await changed.wait()

    def _announce(self) -> None:
        self._trust_changed.set()
        self._trust_changed = asyncio.Event()

    def _certify(
        self, key: EllipticCurvePublicKey, identity: SidecarIdentity, token_id: str
    ) -> pb.Certificate:
        if refusal := self._interceptor.revocation(identity.id, token_id):
            raise refusal
        certificate = self._authority.issue_to_sidecar(key, identity, token_id)
        return pb.Certificate(
            certificate=certificate.public_bytes(Encoding.PEM),
            roots=self._authority.roots.certificates_pem,
            spiffe_id=identity.spiffe_id,
            expires_at=int(certificate.not_valid_after_utc.timestamp()),
            revoked=self._revocations.sealed(),
        )
