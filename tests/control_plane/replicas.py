"""Control planes in the test's own process, and light sidecars that speak the real API to them."""

import asyncio
import contextlib
import json
import ssl

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.data_folder import ADDRESSES_FILE, read_addresses
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.rpc.channel import CHANNEL_OPTIONS, fetch_root
from agent_reach._servers.rpc.status import from_rpc_error
from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.identity.certificates import key_pem, new_key
from agent_reach.control_plane.replica import ReplicaSettings, run_replica
from agent_reach.v1 import (
    admin_pb2,
    admin_pb2_grpc,
    identity_pb2,
    identity_pb2_grpc,
    registry_pb2,
    registry_pb2_grpc,
    routing_pb2,
    routing_pb2_grpc,
)
from tests.control_plane.parts import Table
from tests.harness.waiting import until

ANY_PORT = Address("127.0.0.1", 0)


def signing_request(key):
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return request.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


async def refusal(call):
    """The typed error that a call fails with."""
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await call
    return from_rpc_error(failure.value)


class Replicas(contextlib.AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._count = folder, 0

    async def start(self, *, etcd=(), reap_after=300, **more):
        """Each has its own folder, with a copy of the first one's root."""
        data, self._count = self._folder / f"control{self._count}", self._count + 1
        data.mkdir()
        for root in self._folder.glob("control0/root.pem"):
            (data / root.name).write_bytes(root.read_bytes())
        settings = ReplicaSettings(
            listen=ANY_PORT,
            mesh_listen=ANY_PORT,
            data=data,
            etcd=etcd,
            policy=None,
            reap_after=reap_after,
            **more,
        )
        task = asyncio.create_task(run_replica(settings))
        self.push_async_callback(_stop, task)
        await until(lambda: task.done() or (data / ADDRESSES_FILE).exists())
        client = await Client.connect(data, self)
        client.stop = lambda: _stop(task)
        return client


async def _stop(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


class Client:
    """Speaks to the control plane whose data folder is `data`."""

    @classmethod
    async def connect(cls, data, cleanup):
        self = cls()
        self.data, self.cleanup, self.addresses = data, cleanup, read_addresses(data)
        self.token = Token.read(data / "admin.token")
        self.root = await asyncio.to_thread(fetch_root, Address.parse(self.addresses["listen"]), self.token)
        self.channel = self.open("listen")
        return self

    def open(self, listener, *key_and_certificate):
        credentials = grpc.ssl_channel_credentials(self.root, *key_and_certificate)
        channel = grpc.aio.secure_channel(self.addresses[listener], credentials, CHANNEL_OPTIONS)
        self.cleanup.push_async_callback(channel.close)
        return channel

    def admin(self, method, token=None, **fields):
        request = getattr(admin_pb2, f"{method}Request")(**fields)
        call = getattr(admin_pb2_grpc.AdminStub(self.channel), method)
        return call(request, metadata=(token or self.token).metadata())

    async def apply_policy(self, **policy):
        return await self.admin("ApplyPolicy", document=json.dumps(policy))

    async def token_for(self, namespace, agent=""):
        return Token.parse((await self.admin("CreateToken", namespace=namespace, agent=agent)).token)

    def match(self, query, token=None, **fields):
        request = routing_pb2.MatchRequest(query=query, **fields)
        return routing_pb2_grpc.RoutingStub(self.channel).Match(
            request, metadata=(token or self.token).metadata()
        )

    async def join(self, namespace="", agent=""):
        token, key = await self.token_for(namespace, agent) if namespace else self.token, new_key()
        request = identity_pb2.JoinRequest(signing_request=signing_request(key))
        issued = await identity_pb2_grpc.IdentityStub(self.channel).Join(request, metadata=token.metadata())
        return await LightSidecar(key, issued).listen(self)

    async def sidecar(self, namespace="", agent=""):
        return await (await self.join(namespace, agent)).attach(self)


class LightSidecar:
    def __init__(self, key, issued):
        self.key, self.issued, self.identity = key, issued, SidecarIdentity.from_spiffe_id(issued.spiffe_id)

    async def listen(self, control):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=self.issued.roots.decode())
        tls.verify_mode, tls.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_STRICT
        pem = control.data.with_name(f"{self.identity.id}.pem")
        pem.write_bytes(key_pem(self.key) + self.issued.certificate)
        tls.load_cert_chain(pem)
        self.server = await asyncio.get_running_loop().create_server(asyncio.Protocol, *ANY_PORT, ssl=tls)
        control.cleanup.callback(self.server.close)
        self.port = self.server.sockets[0].getsockname()[1]
        return self

    async def greet(self, control, **hello):
        """Opens the stream, and reads nothing from it."""
        self.channel = control.open("mesh_listen", key_pem(self.key), self.issued.certificate)
        self.registry = registry_pb2_grpc.RegistryStub(self.channel)
        self.stream = self.registry.Watch()
        await self.stream.write(registry_pb2.WatchRequest(hello={"peer_port": self.port} | hello))
        return self.stream

    async def attach(self, control, **hello):
        """Opens the stream and keeps `table` up to date."""
        stream, self.table = await self.greet(control, **hello), Table()
        control.cleanup.callback(asyncio.create_task(self._follow(stream, self.table)).cancel)
        await until(lambda: self.table.updates)
        return self

    async def _follow(self, stream, table):
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            async for update in stream:
                table.apply(update)
                await stream.write(registry_pb2.WatchRequest(acknowledged=update.version))

    def register(self, document, healthy=True):
        return self.registry.Register(registry_pb2.RegisterRequest(document=document, healthy=healthy))

    def deregister(self, key):
        return self.registry.Deregister(registry_pb2.DeregisterRequest(key=key))

    def match(self, query, timeout=None, **fields):
        request = routing_pb2.MatchRequest(query=query, **fields)
        return routing_pb2_grpc.RoutingStub(self.channel).Match(request, timeout=timeout)

    async def feedback(self, verb, **fields):
        call = getattr(routing_pb2_grpc.RoutingStub(self.channel), f"{verb}Feedback")
        return (await call(getattr(routing_pb2, f"{verb}FeedbackRequest")(**fields))).feedback
