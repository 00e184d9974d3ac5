"""One TLS port with gRPC services on it, and the standard health and reflection services."""

from __future__ import annotations

import inspect
from types import SimpleNamespace

import grpc

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.rpc.channel import NO_BANDWIDTH_PROBES
from agent_reach._servers.rpc.serving import SERVER_OPTIONS, add_health_and_reflection
from agent_reach.control_plane.identity.callers import aborting

_OPTIONS = (
    *SERVER_OPTIONS,
    *NO_BANDWIDTH_PROBES,
    ("grpc.keepalive_time_ms", 60_000),
    # Every sidecar comes back at once after a restart, and gRPC would turn away all past a thousand.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)
_DRAIN_SECONDS = 0.2


class GrpcListener:
    def __init__(
        self,
        address: Address,
        flag: str,
        credentials: grpc.ServerCredentials,
        *interceptors: grpc.aio.ServerInterceptor,
    ) -> None:
        self._server = grpc.aio.server(options=_OPTIONS, interceptors=interceptors)
        self._names: list[str] = []
        try:
            self.address = Address(address.host, self._server.add_secure_port(str(address), credentials))
        except RuntimeError:
            raise address.cannot_listen(OSError("the port is taken"), flag) from None

    def add(self, *services: object) -> None:
        """Each is a direct subclass of a generated `…Servicer`, whose module says how to add it."""
        for service in services:
            [servicer] = type(service).__bases__
            add_to_server = getattr(inspect.getmodule(servicer), f"add_{servicer.__name__}_to_server")
            methods = {name: aborting(getattr(service, name)) for name in vars(servicer) if name[0] != "_"}
            add_to_server(SimpleNamespace(**methods), self._server)
            self._names.append(f"agent_reach.v1.{servicer.__name__.removesuffix('Servicer')}")

    async def start(self) -> None:
        status = add_health_and_reflection(self._server, self._names)
        for name in self._names:
            await status.set(name, "SERVING")
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(_DRAIN_SECONDS)
