import asyncio
import hashlib
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from agent_reach._servers.rpc.channel import CONTROL_DNS_NAME
from agent_reach.control_plane.identity.authority import LIFETIME, Authority
from agent_reach.control_plane.identity.certificates import new_key, requested_key
from agent_reach.control_plane.identity.own_certificate import OwnCertificate
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.listener import GrpcListener
from agent_reach.errors import Forbidden, InvalidRequest
from agent_reach.v1 import identity_pb2, identity_pb2_grpc, registry_pb2, registry_pb2_grpc
from tests.control_plane.replicas import ANY_PORT, refusal, signing_request


def test_replicas_that_start_together_share_one_root_and_one_admin_token(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        authorities = list(threads.map(Authority.open, [tmp_path] * 8))
    assert len({Tokens(authority).admin() for authority in authorities}) == 1
    assert (tmp_path / "root.pem").stat().st_mode & 0o777 == 0o600


def test_a_token_holds_only_as_issued_and_only_in_its_mesh(tmp_path):
    (tmp_path / "other").mkdir()
    tokens, others = Tokens(Authority.open(tmp_path)), Tokens(Authority.open(tmp_path / "other"))
    token = tokens.sign(tokens.new_claims("join", "财务/eu", "invoices", 60))
    claims = tokens.verify(token)
    assert (claims.role, claims.scope, claims.agent) == ("join", "财务/eu", "invoices")
    mixed = f"{tokens.admin().secret.partition('.')[0]}.{token.secret.partition('.')[2]}"
    for secret in (mixed, token.secret[:-1], others.admin().secret):
        with pytest.raises(Forbidden):
            tokens.verify(token._replace(secret=secret))
    with pytest.raises(InvalidRequest, match="namespace"):
        tokens.new_claims("join", "", "", 60)


def test_a_signing_request_must_be_signed_by_its_own_p256_key():
    der = x509.load_pem_x509_csr(signing_request(new_key())).public_bytes(Encoding.DER)
    damaged = x509.load_der_x509_csr(der[:-1] + bytes([der[-1] ^ 1])).public_bytes(Encoding.PEM)
    for request in (b"", damaged, signing_request(ec.generate_private_key(ec.SECP384R1()))):
        with pytest.raises(InvalidRequest, match="P-256"):
            requested_key(request)


async def test_a_sidecar_is_named_by_its_key_and_keeps_its_name_when_it_renews(control):
    sidecar = await control.sidecar("财务/eu", "invoices")
    der = sidecar.key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    assert sidecar.identity == (hashlib.sha256(der).hexdigest()[:16], "财务/eu", "invoices")
    renewed = await identity_pb2_grpc.IdentityStub(sidecar.channel).Renew(identity_pb2.RenewRequest())
    assert renewed.spiffe_id == sidecar.issued.spiffe_id
    assert renewed.certificate != sidecar.issued.certificate
    assert x509.load_pem_x509_certificate(renewed.certificate).public_key() == sidecar.key.public_key()
    assert renewed.expires_at == pytest.approx(time.time() + 7 * 86400, abs=600)


async def test_only_locating_needs_no_credential(control):
    identity = identity_pb2_grpc.IdentityStub(control.channel)
    location = await identity.Locate(identity_pb2.LocateRequest())
    assert f"{location.host}:{location.port}" == control.addresses["mesh_listen"]
    join = identity.Join(identity_pb2.JoinRequest(signing_request=signing_request(new_key())))
    assert (await refusal(join)).code == "forbidden"
    assert (await refusal(identity.Renew(identity_pb2.RenewRequest()))).code == "forbidden"
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await registry_pb2_grpc.RegistryStub(control.open("mesh_listen")).Register(
            registry_pb2.RegisterRequest()
        )
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE


async def test_the_control_plane_renews_its_certificate_while_it_runs(tmp_path):
    authority, now = Authority.open(tmp_path), time.time() - LIFETIME.total_seconds() * 0.75
    listener = GrpcListener(
        ANY_PORT, "--listen", OwnCertificate(authority, lambda: now).server_credentials(mutual=False)
    )
    await listener.start()
    tls = ssl.create_default_context(cadata=authority.roots.certificates_pem.decode())
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    tls.set_alpn_protocols(["h2"])

    async def expiry():
        _, writer = await asyncio.open_connection(
            *listener.address, ssl=tls, server_hostname=CONTROL_DNS_NAME
        )
        certificate = writer.get_extra_info("peercert")
        writer.transport.abort()
        return ssl.cert_time_to_seconds(certificate["notAfter"])

    first = await expiry()
    now = time.time()
    assert await expiry() > first + 5 * 86400
    await listener.stop()
