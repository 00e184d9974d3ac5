"""The channel to one agent, which is known to be connected before a call is given to it."""

from __future__ import annotations

import asyncio
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2

from agent_reach._servers.daemon.address import Address
from agent_reach.errors import InvalidRequest
from agent_reach.model.limits import MAX_BODY, MAX_HEADERS
from agent_reach.sidecar.base.config import Credential
from agent_reach.sidecar.base.endpoint import Endpoint

_BACKOFF_MS = 400
_OPTIONS = (
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),  # DNS must not bring a retry policy
    ("grpc.enable_http_proxy", 0),  # HTTP_PROXY may well point at this sidecar
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", _BACKOFF_MS),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.max_receive_message_length", MAX_BODY),
    ("grpc.max_metadata_size", MAX_HEADERS),
)


class Connection:
    def __init__(self, endpoint: Endpoint, credential: Credential | None) -> None:
        if not endpoint.port or endpoint.path[1:] or (endpoint.path and endpoint.query):
            raise InvalidRequest(
                "A gRPC `endpoint` is a host and a port, such as grpc://127.0.0.1:50051. "
                "A capability names its method in `grpc_method`.",
                field="endpoint",
            )
        self.metadata = _metadata(credential) if credential else ()
        self.generation = 0  # changes whenever another server may be answering
        self._address = Address(endpoint.host, endpoint.port)
        self._secure, self._credential = endpoint.transport == "grpcs", credential
        self._channel: grpc.aio.Channel | None = None

    async def ready(self, timeout: float) -> grpc.aio.Channel:
        """Raises `OSError`. A call's own UNAVAILABLE would not say whether the call was sent."""
        channel = self._channel = self._channel or self._open()
        if channel.get_state() is not grpc.ChannelConnectivity.READY:
            self.generation += 1
            async with asyncio.timeout(timeout):
                while (state := channel.get_state(True)) is not grpc.ChannelConnectivity.READY:
                    if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                        await self._wait_for_reconnect(channel)
                    else:
                        await channel.wait_for_state_change(state)
        return channel

    async def health(self, channel: grpc.aio.Channel, service: str, timeout: float) -> str:
        """The status that the standard health service gives, by name."""
        request = health_pb2.HealthCheckRequest(service=service).SerializeToString()
        check: grpc.aio.UnaryUnaryMultiCallable[bytes, health_pb2.HealthCheckResponse] = channel.unary_unary(
            "/grpc.health.v1.Health/Check", response_deserializer=health_pb2.HealthCheckResponse.FromString
        )
        answer = await check(request, timeout=timeout, metadata=self.metadata)
        names: dict[int, str] = {number: name for name, number in answer.ServingStatus.items()}
        return names.get(answer.status, "UNKNOWN")

    async def aclose(self) -> None:
        if self._channel:
            await self._channel.close()

    async def _wait_for_reconnect(self, channel: grpc.aio.Channel) -> None:
        """The channel reports its last failure until it tries again, though the agent may be back."""
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, *self._address)
        transport.close()
        try:
            await asyncio.wait_for(channel.channel_ready(), 3 * _BACKOFF_MS / 1000)
        except TimeoutError:
            try:
                await self.health(channel, "", 1)  # only a call is told the reason, such as a bad certificate
            except grpc.aio.AioRpcError as error:
                if channel.get_state() is not grpc.ChannelConnectivity.READY:
                    needs = "TLS with a trusted certificate" if self._secure else "gRPC without TLS"
                    raise OSError(
                        f"the port is open, but does not offer {needs}: {error.details()}"
                    ) from None

    def _open(self) -> grpc.aio.Channel:
        target, credential = f"dns:///{self._address}", self._credential  # a host may look like a scheme
        if not self._secure:
            return grpc.aio.insecure_channel(target, _OPTIONS)
        files: tuple[str | None, ...] = ()
        if credential:
            files = credential.ca_file, credential.key_file or credential.cert_file, credential.cert_file
        pems = (Path(file).read_bytes() if file else None for file in files)
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(*pems), _OPTIONS)


def _metadata(credential: Credential) -> tuple[tuple[str, str | bytes], ...]:
    headers = credential.all_headers()
    for name, value in headers.items():
        if not (name.endswith("-bin") or value.isascii()):
            raise InvalidRequest(f"The credential's `{name}` is not ASCII, so its name must end in -bin.")
    return tuple(
        (name, value.encode() if name.endswith("-bin") else value) for name, value in headers.items()
    )
