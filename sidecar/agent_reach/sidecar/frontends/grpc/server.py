"""The port that serves the Gateway service, with the standard health and reflection services."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

import grpc

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.rpc.serving import SERVER_OPTIONS, add_health_and_reflection, check_free
from agent_reach.model.limits import MAX_HEADERS
from agent_reach.sidecar.frontends.grpc.service import GatewayService
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.v1 import gateway_pb2_grpc

_GATEWAY = "agent_reach.v1.Gateway"
_OPTIONS = (
    *SERVER_OPTIONS,
    ("grpc.max_metadata_size", MAX_HEADERS),
    ("grpc.keepalive_time_ms", 15_000),  # keeps a quiet stream alive
    ("grpc.http2.max_pings_without_data", 0),
)
_FLUSH_SECONDS = 0.5


class GrpcServer:
    """It listens from the start, so that it can say why the sidecar is not ready."""

    def __init__(self, address: Address, mesh: Callable[[], Awaitable[Mesh]]) -> None:
        self._server = grpc.aio.server(options=_OPTIONS)
        self._service = GatewayService(mesh)
        gateway_pb2_grpc.add_GatewayServicer_to_server(self._service, self._server)  # type: ignore[arg-type]
        self._health = add_health_and_reflection(self._server, [_GATEWAY])
        check_free(address, "--grpc-port")
        self.address = Address(address.host, self._server.add_insecure_port(str(address)))

    async def start(self) -> None:
        await self.report(serving=False)
        await self._server.start()

    async def report(self, *, serving: bool) -> None:
        for service in ("", _GATEWAY):
            await self._health.set(service, "SERVING" if serving else "NOT_SERVING")

    async def close(self, seconds: float = 0) -> None:
        """Takes no more calls, and waits for the Gateway's. A health watch would never end by itself."""
        stopping = asyncio.create_task(self._server.stop(max(seconds, 0)))
        while self._service.running and not stopping.done():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.gather(stopping, self._server.stop(_FLUSH_SECONDS))
