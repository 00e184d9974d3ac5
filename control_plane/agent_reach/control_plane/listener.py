"""One TLS port with gRPC services on it, and the standard health and reflection services."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from agent_reach.daemon.address import Address
from agent_reach.model.limits import MAX_BODY

_OPTIONS = (
    ("grpc.so_reuseport", 0),
    # Roomy, so that a document past its limit is refused by name and not by the transport.
    ("grpc.max_receive_message_length", 2 * MAX_BODY),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # clients ping every 10 s
    ("grpc.keepalive_time_ms", 60_000),
    # Every sidecar comes back at once after a restart, and gRPC would turn away all past a thousand.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)
_DRAIN_SECONDS = 0.2


def check_free(address: Address, flag: str) -> None:
    """gRPC does not say why it cannot bind a port, so this asks the system first."""
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise address.cannot_listen(error, flag) from None


class Listener:
    def __init__(
        self,
        address: Address,
        flag: str,
        credentials: grpc.ServerCredentials,
        *guards: grpc.aio.ServerInterceptor,
    ) -> None:
        self._server = grpc.aio.server(options=_OPTIONS, interceptors=guards)
        self._names = [health.SERVICE_NAME, reflection.SERVICE_NAME]
        try:
            self.address = Address(address.host, self._server.add_secure_port(str(address), credentials))
        except RuntimeError:
            raise address.cannot_listen(OSError("the port is taken"), flag) from None

    def add(self, name: str, attach: Callable[[Any, grpc.aio.Server], None], service: object) -> None:
        attach(service, self._server)
        self._names.append(f"agent_reach.v1.{name}")

    async def start(self) -> None:
        status = health.aio.HealthServicer()
        for name in self._names:
            await status.set(name, "SERVING")
        health_pb2_grpc.add_HealthServicer_to_server(status, self._server)
        reflection.enable_server_reflection(self._names, self._server)
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(_DRAIN_SECONDS)
