"""The options, health service and reflection that every gRPC server of the mesh has."""

from __future__ import annotations

import socket
from collections.abc import Iterable

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from agent_reach._servers.daemon.address import Address
from agent_reach.model.limits import MAX_BODY

SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),
    # Above our own limit, so that an oversized message gets our error and not the transport's.
    ("grpc.max_receive_message_length", 2 * MAX_BODY),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # clients ping every 10 s
)


def check_free(address: Address, flag: str) -> None:
    """gRPC does not say why it cannot bind a port, so this asks the system first."""
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise address.cannot_listen(error, flag) from None


def add_health_and_reflection(server: grpc.aio.Server, services: Iterable[str]) -> health.aio.HealthServicer:
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return status
