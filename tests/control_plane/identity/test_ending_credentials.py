import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.identity import revocations as revocations_module
from agent_reach.control_plane.identity.authority import Authority
from agent_reach.control_plane.identity.certificates import common_name, new_key
from agent_reach.control_plane.identity.revocations import Revocations
from agent_reach.control_plane.identity.roots import Root, Roots
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.store import layout
from agent_reach.errors import Forbidden, TooLarge, Unavailable
from agent_reach.v1 import (
    access_pb2,
    access_pb2_grpc,
    claims_pb2,
    claims_pb2_grpc,
    identity_pb2,
    identity_pb2_grpc,
    routing_pb2,
    routing_pb2_grpc,
)
from tests.control_plane.parts import document
from tests.control_plane.replicas import refusal, signing_request
from tests.harness.waiting import until

DAY = 86400


def access(control, method, request, token=None):
    call = getattr(access_pb2_grpc.AccessStub(control.channel), method)
    return call(request, metadata=(token or control.token).metadata())


def join(control, token, key=None):
    request = identity_pb2.JoinRequest(signing_request=signing_request(key or new_key()))
    return identity_pb2_grpc.IdentityStub(control.channel).Join(request, metadata=token.metadata())


def test_a_token_ends_when_it_expires(tmp_path):
    now = 1000
    tokens = Tokens(Authority.open(tmp_path), clock=lambda: now)
    token = tokens.sign(tokens.new_claims("join", "shop", "", 60))
    now = 1059
    assert tokens.verify(token).scope == "shop"
    now = 1060
    with pytest.raises(Forbidden, match="expired"):
        tokens.verify(token)


async def test_a_read_only_token_looks_within_its_scope_and_does_nothing_else(control):
    await control.apply_policy(grants=[{"from": "shop", "to": "bank"}, {"from": "spy", "to": "bank"}])
    made = await control.admin("CreateToken", namespace="shop", read_only=True)
    assert made.expires_at == pytest.approx(time.time() + DAY, abs=600)
    token, routing = Token.parse(made.token), routing_pb2_grpc.RoutingStub(control.channel)
    policy = json.loads((await control.admin("GetPolicy", token)).document)
    assert [grant["from"] for grant in policy["grants"]] == ["shop"]
    assert not (await control.admin("ListSidecars", token)).sidecars
    for call in (
        join(control, token),
        routing.AddFeedback(routing_pb2.AddFeedbackRequest(), metadata=token.metadata()),
        routing.RemoveFeedback(routing_pb2.RemoveFeedbackRequest(), metadata=token.metadata()),
        control.admin("GetPolicy", token, revision=1),
        *(control.admin(method, token) for method in ("Evict", "ApplyPolicy", "ListPolicies", "CreateToken")),
        access(control, "ListTokens", access_pb2.ListTokensRequest(), token),
        access(control, "GetRoots", access_pb2.GetRootsRequest(), token),
        access(control, "RevokeToken", access_pb2.RevokeRequest(id="admin"), token),
        access(control, "RevokeSidecar", access_pb2.RevokeRequest(id=made.id, unlisted=True), token),
    ):
        assert (await refusal(call)).code == "forbidden"


async def test_a_revoked_sidecar_loses_its_stream_routes_and_calls_at_another_replica(etcd, replicas):
    first, second = await replicas.start(etcd=etcd.addresses), await replicas.start(etcd=etcd.addresses)
    witness, sidecar = await first.sidecar(), await second.sidecar("shop")
    await sidecar.register(document("orders"))
    await until(lambda: witness.table.instances)
    await access(first, "RevokeSidecar", access_pb2.RevokeRequest(id=sidecar.identity.id))
    await until(lambda: sidecar.stream.done() and not witness.table.instances)
    for call in (
        sidecar.register(document("orders")),
        sidecar.match("orders"),
        claims_pb2_grpc.ClaimsStub(sidecar.channel).Acquire(claims_pb2.AcquireRequest()),
        identity_pb2_grpc.IdentityStub(sidecar.channel).Renew(identity_pb2.RenewRequest()),
        join(second, second.token, sidecar.key),
    ):
        assert "was revoked" in (await refusal(call)).detail


async def test_a_revocation_outlasts_the_store_and_all_that_it_could_stop_and_no_more(
    parts, store, tmp_path, monkeypatch
):
    authority, now = Authority.open(tmp_path), 0
    revocations = Revocations(authority, store, parts.informer, tmp_path, lambda: now)
    await revocations.add("sidecar")
    await revocations.add("token", usable_until=100 * DAY)
    monkeypatch.setattr(revocations_module, "MAX_REVOCATIONS", 2)
    with pytest.raises(TooLarge, match="limit"):
        await revocations.add("third")
    assert "token" in Revocations(authority, store, parts.informer, tmp_path, lambda: 0)

    await store.delete(layout.REVOCATIONS)
    await until(lambda: layout.REVOCATIONS not in parts.informer.items)
    for days, kept in ((30, ["sidecar", "token"]), (130, ["token"]), (132, [])):
        now = days * DAY
        await revocations.flush()
        assert (
            list(layout.decode(await store.get(layout.REVOCATIONS), layout.RevocationsRecord).until) == kept
        )


async def test_a_list_that_the_mesh_did_not_seal_revokes_nobody(control):
    sidecar = await control.sidecar()
    offer = identity_pb2.Revoked(ids=["admin"], seal=b"x" * 40)
    stream = identity_pb2_grpc.IdentityStub(sidecar.channel).FollowTrust(offer)
    assert not (await asyncio.wait_for(stream.read(), 20)).revoked.ids
    stream.cancel()


def test_a_root_from_another_program_signs_under_its_own_key_identifier(tmp_path):
    key, name, now = new_key(), common_name("made elsewhere"), datetime.now(UTC)
    root = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    root = root.add_extension(x509.SubjectKeyIdentifier(b"other"), False).sign(key, hashes.SHA256())
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    (file := tmp_path / "root.pem").write_bytes(pem + root.public_bytes(Encoding.PEM))
    issued = Authority(file).issue_to_sidecar(new_key().public_key(), SidecarIdentity("a", ""), "")
    assert (
        issued.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value.key_identifier
        == b"other"
    )


def test_a_damaged_or_foreign_root_file_is_not_taken_up(tmp_path):
    authority = Authority.open(tmp_path)
    before = authority.roots
    for content in (b"", before.add().to_pem()[:-200], Root.new().to_pem()):
        authority.file.write_bytes(content)
        with pytest.raises(Unavailable):
            authority.reread()
        assert authority.roots is before


def test_each_stage_of_a_rotation_reads_back_as_written_even_from_windows():
    added = Roots((Root.new(),)).add()
    for roots in (added, added.switch(), added.switch().drop(), added.switch().drop().add()):
        read = Roots.parse(b"\xef\xbb\xbf" + roots.to_pem().replace(b"\n", b"\r\n"))
        assert (read.tag, read.stage, read.dropped) == (roots.tag, roots.stage, roots.dropped)
