"""The Identity service."""

from __future__ import annotations

from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import Encoding

from agent_reach.control_plane.identity.authority import Authority, requested_key, sidecar_id_of
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.services.calls import Context, calling_sidecar, token_claims, typed_errors
from agent_reach.daemon.address import Address
from agent_reach.model.names import SidecarIdentity
from agent_reach.v1 import identity_pb2 as pb
from agent_reach.v1.identity_pb2_grpc import IdentityServicer


class IdentityService(IdentityServicer):
    def __init__(self, authority: Authority, tokens: Tokens, mesh_address: Address) -> None:
        self._authority, self._tokens, self._mesh_address = authority, tokens, mesh_address

    @typed_errors
    async def Join(self, request: pb.JoinRequest, context: Context) -> pb.Certificate:
        claims = token_claims(context, self._tokens)
        key = requested_key(request.signing_request)
        return self._certify(key, SidecarIdentity(sidecar_id_of(key), claims.scope, claims.agent))

    async def Locate(self, request: pb.LocateRequest, context: Context) -> pb.Location:
        address = self._mesh_address
        return pb.Location(host="" if address.is_wildcard else address.host, port=address.port)

    @typed_errors
    async def Renew(self, request: pb.RenewRequest, context: Context) -> pb.Certificate:
        identity = calling_sidecar(context)
        [presented] = context.auth_context()["x509_pem_cert"]
        key = x509.load_pem_x509_certificate(presented).public_key()
        return self._certify(cast("EllipticCurvePublicKey", key), identity)

    def _certify(self, key: EllipticCurvePublicKey, identity: SidecarIdentity) -> pb.Certificate:
        certificate = self._authority.issue_to_sidecar(key, identity)
        return pb.Certificate(
            certificate=certificate.public_bytes(Encoding.PEM),
            roots=self._authority.root_pem,
            spiffe_id=identity.spiffe_id,
            expires_at=int(certificate.not_valid_after_utc.timestamp()),
        )
