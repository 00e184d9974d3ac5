"""A real etcd that wants TLS, a client certificate and a password, and whose logins last a second."""

import asyncio
import datetime
import ipaddress
import ssl
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
from aetcd.rpc import rpc_pb2
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent_reach.control_plane.store.etcd import EtcdStore
from agent_reach.control_plane.store.etcd_access import EtcdAccess
from agent_reach.control_plane.store.interface import StoreRefused, StoreUnavailable
from agent_reach.control_plane.store.layout import PREFIX
from tests.harness.etcd import Etcd
from tests.harness.mesh import Mesh
from tests.harness.programs import program

PASSWORD = "correct horse"


def certify(folder, name, issuer=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    hour = datetime.timedelta(hours=1)
    certificate = (
        x509.CertificateBuilder(
            issuer_name, subject, key.public_key(), x509.random_serial_number(), now - hour, now + hour
        )
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(issuer_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    authority = certify(folder, "ca")
    for name in ("server", "client", "reach"):
        certify(folder, name, authority)
    certify(folder, "stranger")
    (folder / "password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    (folder / "wrong").write_text("wrong horse")
    (folder / "policy.yaml").write_text(f"routing: {{model: {folder}}}")
    return folder


@pytest.fixture(scope="module")
def etcd(files):
    tls = ssl.create_default_context(cafile=files / "ca.crt")
    tls.load_cert_chain(files / "client.crt", files / "client.key")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    flags = {
        "cert-file": files / "server.crt",
        "key-file": files / "server.key",
        "trusted-ca-file": files / "ca.crt",
        "client-cert-auth": "true",
        "bcrypt-cost": 4,
        "auth-token": f"jwt,priv-key={files / 'server.key'},sign-method=ES256,ttl=1s",
    }
    write_sec1_key(files / "server.key")
    with Etcd(files / "etcd", flags=flags, tls=tls) as cluster:
        etcdctl = [program("etcdctl", "etcd"), f"--endpoints={cluster.urls}", f"--cacert={files / 'ca.crt'}"]
        etcdctl += [f"--cert={files / 'client.crt'}", f"--key={files / 'client.key'}"]
        for command in (
            ["user", "add", "root:root"],
            ["user", "grant-role", "root", "root"],
            ["role", "add", "reach"],
            ["role", "grant-permission", "reach", "--prefix", "readwrite", PREFIX],
            ["user", "add", f"reach:{PASSWORD}"],
            ["user", "grant-role", "reach", "reach"],
            ["auth", "enable"],
        ):
            subprocess.run([*etcdctl, *command], check=True, capture_output=True, env={})
        yield cluster


def write_sec1_key(path):
    """The only form in which etcd reads a key for its tokens."""
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    form = serialization.PrivateFormat.TraditionalOpenSSL
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))


@pytest.fixture
def access(files):
    return EtcdAccess(
        tls=True,
        ca=files / "ca.crt",
        cert=files / "client.crt",
        key=files / "client.key",
        user="reach",
        password_file=files / "password",
    )


@asynccontextmanager
async def opened(etcd, access):
    store = EtcdStore(etcd.addresses, access)
    try:
        yield store
    finally:
        await store.close()


def variables(access, **changes):
    settings = {name: value for name, value in (vars(access) | changes).items() if value and name != "tls"}
    return {f"REACH_ETCD_{name.upper()}": str(value) for name, value in settings.items()}


async def test_a_user_limited_to_the_prefix_does_everything_though_its_login_expires(etcd, access):
    async def until_expired():
        member = store._members[0]
        for _ in range(200):
            try:
                await member.kv.Range(rpc_pb2.RangeRequest(key=PREFIX.encode()), **member.options)
            except grpc.aio.AioRpcError as error:
                return error.details()
            await asyncio.sleep(0.05)
        return "still valid"

    key = PREFIX + "test/key"
    async with opened(etcd, access) as store:
        lease = await store.grant(60)
        async with aclosing(store.watch(key, (await store.scan(key)).revision)) as changes:
            await store.put(key, b"first")
            await anext(changes)
            assert "invalid auth token" in await until_expired()
            await store.put(key, b"second", lease)
            assert (await anext(changes)).items[key].value == b"second"
        assert await store.refresh(lease)
        await store.compact((await store.scan(key)).revision)
        await store.revoke(lease)
        assert await store.get(key) is None
        with pytest.raises(StoreRefused, match=f"permission denied.*{PREFIX}"):
            await store.put("/another-program/key", b"")


async def test_a_certificate_alone_can_name_the_user(etcd, access, files):
    named = replace(access, cert=files / "reach.crt", key=files / "reach.key", user=None, password_file=None)
    async with opened(etcd, named) as store:
        await store.put(PREFIX + "test/named", b"yes")
        assert (await store.get(PREFIX + "test/named")).value == b"yes"


async def test_a_changed_password_file_is_read_without_a_restart(etcd, access, tmp_path):
    (file := tmp_path / "password").write_text("stale")
    async with opened(etcd, replace(access, password_file=file)) as store:
        with pytest.raises(StoreRefused):
            await store.count(PREFIX)
        file.write_text(PASSWORD)
        assert await store.count(PREFIX + "none/") == 0


async def test_a_missing_client_certificate_is_suggested_as_the_cause(etcd, access):
    async with opened(etcd, replace(access, cert=None, key=None)) as store:
        with pytest.raises(StoreUnavailable, match="--etcd-cert"):
            await store.count(PREFIX)


@pytest.mark.parametrize(
    ("setting", "file", "advice"),
    [
        ("ca", "stranger.crt", "signed its certificate as --etcd-ca"),
        ("ca", "password", "holds no certificate"),
        ("key", "stranger.key", "Check --etcd-cert and --etcd-key"),
        ("password_file", "wrong", "Check --etcd-user and --etcd-password-file"),
    ],
)
def test_wrong_credentials_stop_the_start_and_name_the_flag(
    etcd, access, files, tmp_path, setting, file, advice
):
    command = [Path(sys.executable).with_name("reach-control"), "--listen=127.0.0.1:0", f"--data={tmp_path}"]
    environment = variables(access, **{setting: files / file})
    ended = subprocess.run(
        [*command, f"--etcd={etcd.urls}"], env=environment, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode
    assert advice in ended.stderr
    assert "Traceback" not in ended.stderr
    assert "horse" not in ended.stderr


def test_a_mesh_runs_on_it(etcd, access, files, tmp_path):
    with Mesh(tmp_path, etcd.urls) as mesh:
        mesh.add_control("--policy", files / "policy.yaml", environment=variables(access))
        assert mesh.add_sidecar(namespace="shop").http.get("/readyz").json()["policy_revision"] == 1
