"""Certificates and tokens, good and bad, and the raw clients that present them."""

import asyncio
import contextlib
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import grpc
import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agent_reach._servers.rpc.channel import CHANNEL_OPTIONS
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.link.client import ClientEnd
from agent_reach.sidecar.link.messages import Call, ToClient
from agent_reach.sidecar.link.wire import ALPN, Wire


class Certificate(NamedTuple):
    file: Path
    key_file: Path

    @classmethod
    def of(cls, sidecar):
        return cls(sidecar.data / "certificate.pem", sidecar.data / "key.pem")

    def reissued(self, control, file, *, days_left, by_the_root=True):
        """The same names and key, with other dates or another signer."""
        root_key = serialization.load_pem_private_key((control.data / "root.pem").read_bytes(), None)
        real = x509.load_pem_x509_certificate(self.file.read_bytes())
        end = datetime.now(UTC) + timedelta(days=days_left)
        builder = x509.CertificateBuilder(
            real.issuer,
            real.subject,
            real.public_key(),
            1,
            end - timedelta(days=7),
            end,
            list(real.extensions),
        )
        signer = root_key if by_the_root else ec.generate_private_key(ec.SECP256R1())
        file.write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return Certificate(file, self.key_file)


class Credential(NamedTuple):
    """What is shown at one of the control plane's two ports."""

    port: str  # "listen" or "mesh_listen"
    token: str = ""
    certificate: Certificate | None = None


def call_rpc(control, credential, name, request, *, held_open=False):
    """The status, and the bytes of the first reply or of the error. `name` is SERVICE.METHOD."""
    root = x509.load_pem_x509_certificate((control.data / "root.pem").read_bytes())
    own = [file.read_bytes() for file in reversed(credential.certificate or ())]
    tls = grpc.ssl_channel_credentials(root.public_bytes(serialization.Encoding.PEM), *own)
    metadata = [("authorization", f"Bearer {credential.token}")] if credential.token else []
    answered = threading.Event()

    def requests():
        yield request.SerializeToString()
        if held_open:
            answered.wait()

    with grpc.secure_channel(control.addresses[credential.port], tls, CHANNEL_OPTIONS) as channel:
        method = channel.stream_stream(f"/agent_reach.v1.{name.replace('.', '/')}")
        try:
            return grpc.StatusCode.OK, next(method(requests(), metadata=metadata, timeout=30), b"")
        except grpc.RpcError as error:
            return error.code(), f"{error.details()} {error.trailing_metadata()}".encode()
        finally:
            answered.set()


def peer_port(sidecar):
    return msgspec.json.decode((sidecar.data / "peer.json").read_bytes())["port"]


class Link:
    """A link straight to a sidecar, with none of the checks that a calling sidecar makes."""

    def __init__(self):
        self.loads = {}
        self._wire = Wire(msgspec.msgpack.Decoder(list[tuple[int, ToClient]]), lambda _: self._caller)
        self._caller = ClientEnd(self._wire.send, Timers(), self.loads.update)

    async def request(self, message):
        return await self._caller.request(message, 0, time.monotonic() + 20)

    def call(self, names, caller_namespace, caller="", **more):
        call = Call(
            *("m" * 32, names.capability, b"application/json", b"{}", caller_namespace, caller),
            *("", False, 5, None, "a" * 32, "01", "l", 8),
            instance=f"{names.namespace}/{names.instance}",
            time_left=20,
            chain_left=20,
        )
        return self.request(msgspec.structs.replace(call, **more))

    @classmethod
    @contextlib.asynccontextmanager
    async def to(cls, sidecar, certificate):
        """Gives None if the sidecar does not take the link."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        tls.set_alpn_protocols([ALPN])
        if certificate:
            tls.load_cert_chain(*certificate)
        link, loop = cls(), asyncio.get_running_loop()
        await loop.create_connection(lambda: link._wire, "127.0.0.1", peer_port(sidecar), ssl=tls)
        try:
            yield link if await link._caller.welcomed else None
        finally:
            link._wire.abort()
