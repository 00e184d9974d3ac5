"""Delivers a call as a gRPC request."""

from __future__ import annotations

import asyncio
import time

import grpc
from google.protobuf.message import DecodeError

from agent_reach.errors import InvalidRequest, ReachError, Unavailable, Unreachable
from agent_reach.http.client import ReplyLost
from agent_reach.http.message import EVENT_STREAM
from agent_reach.model.agent import Agent, AgentCapability, HealthCheck
from agent_reach.sidecar.adapters.base import PORT_CHECK_SECONDS, Adapter
from agent_reach.sidecar.adapters.grpc.catalog import Catalog
from agent_reach.sidecar.adapters.grpc.connection import Connection
from agent_reach.sidecar.adapters.grpc.events import EventStream
from agent_reach.sidecar.adapters.grpc.methods import INVOKE, MESH_METHODS, DescribedMethod, Method
from agent_reach.sidecar.adapters.grpc.reflection import reflect
from agent_reach.sidecar.adapters.grpc.statuses import failure_reply, status_text
from agent_reach.sidecar.base.config import Config
from agent_reach.sidecar.base.endpoint import parse_endpoint
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.usage import usage_in_header

_REFLECTION_SECONDS = 10
# The mesh's own limit fires first, since its error names the setting.
_DEADLINE_MARGIN_SECONDS = 1


class GrpcAdapter(Adapter):
    discovers = True

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        self._connection = Connection(parse_endpoint(agent.endpoint), self.credential)
        self._declared = sorted({_method_of(one) for one in agent.capabilities} - MESH_METHODS.keys())
        self._catalog: Catalog | None = None
        self._reflected_at: int | None = None  # the connection's generation
        self._reflecting = asyncio.Lock()
        self._methods_checked = False
        if agent.descriptor_set is not None:
            try:
                self._catalog = Catalog(agent.descriptor_set)
            except ValueError as error:
                raise InvalidRequest(
                    f"`descriptor_set` cannot be used: {error}. "
                    "Make it with protoc --include_imports --descriptor_set_out.",
                    field="descriptor_set",
                ) from None
            for name in self._declared:
                self._described(name)

    async def deliver(self, inbound: InboundCall) -> Reply:
        name, connect = _method_of(inbound.capability.declared), inbound.capability.policy.timeout.connect
        channel = await self._channel(connect)
        method: Method | None = MESH_METHODS.get(name)
        if method is None:
            await self._reflect(channel)
            try:
                method = self._described(name)
            except InvalidRequest as error:  # the server has changed, and a replica may not have
                raise Unavailable(error.detail) from None
        request = await method.request(inbound.call)
        channel = await self._channel(connect)  # the steps above may have taken a while
        metadata = (*self._connection.metadata, *inbound.headers().items())
        timeout = _deadline_seconds(inbound, streams=method.streams) + _DEADLINE_MARGIN_SECONDS
        inbound.sending()
        try:
            if method.streams:
                stream: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(f"/{name}")
                events = EventStream(stream(request, metadata=metadata, timeout=timeout), method)
                return Reply(200, EVENT_STREAM, stream=await events.begin())
            unary: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{name}")
            call = unary(request, metadata=metadata, timeout=timeout)
            reply = await method.reply(await call)
        except grpc.aio.AioRpcError as error:
            try:
                return failure_reply(error)
            except ReplyLost as lost:
                raise self.reply_lost(lost) from None
        if isinstance(usage := (await call.trailing_metadata()).get("reach-usage"), str):
            reply.input_tokens, reply.output_tokens = usage_in_header(usage.encode())
        return reply

    async def check_port(self) -> None:
        """The first time, it also checks that the document's methods exist."""
        try:
            channel = await self._channel(PORT_CHECK_SECONDS)
            if self._declared and not self._methods_checked:
                await self._reflect(channel)
                for name in self._declared:
                    self._described(name)
                self._methods_checked = True
        except ReachError as error:
            raise Unreachable(error.detail) from None

    async def check_health(self, check: HealthCheck) -> float:
        """The default path checks the whole server, and `/package.Service` checks one service."""
        service = "" if check.path == HealthCheck().path else check.path[1:]
        try:
            channel = await self._channel(check.timeout_seconds)
            status = await self._connection.health(channel, service, check.timeout_seconds)
        except ReachError as error:
            raise Unreachable(error.detail) from None
        except grpc.aio.AioRpcError as error:
            status = status_text(error)
        if status != "SERVING":
            raise Unreachable(
                f"`{self.agent.name}` fails its health check, grpc.health.v1.Health: {status}. Check its log."
            )
        return 0

    async def discover(self) -> list[AgentCapability]:
        self._reflected_at = None
        await self._reflect(await self._channel(PORT_CHECK_SECONDS))
        return self._catalog.capabilities() if self._catalog else []

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _channel(self, timeout: float) -> grpc.aio.Channel:
        try:
            return await self._connection.ready(timeout)
        except OSError as error:
            raise self.cannot_connect(error) from None

    async def _reflect(self, channel: grpc.aio.Channel) -> None:
        """Loads descriptors once for each connection, since a restarted server may have new ones."""
        async with self._reflecting:
            generation = self._connection.generation
            if self.agent.descriptor_set is not None or self._reflected_at == generation:
                return
            services = {name.partition("/")[0] for name in self._declared}
            try:
                async with asyncio.timeout(_REFLECTION_SECONDS):
                    source = await reflect(channel, self._connection.metadata, services)
                if source != (self._catalog and self._catalog.source):
                    self._catalog = Catalog(*source) if source else None
            except (grpc.aio.AioRpcError, TimeoutError, ValueError, DecodeError) as error:
                reason = status_text(error) if isinstance(error, grpc.aio.AioRpcError) else str(error)
                raise Unavailable(
                    f"Reflection gave no usable descriptors for `{self.agent.name}` "
                    f"({reason or 'no answer in time'}). Check its log, or give `descriptor_set`."
                ) from None
            self._reflected_at = generation

    def _described(self, name: str) -> DescribedMethod:
        if self._catalog is None:
            raise InvalidRequest(
                f"`{self.agent.name}` has no reflection. Turn it on, or give `descriptor_set`.",
                field="descriptor_set",
            )
        try:
            return DescribedMethod(self._catalog, name)
        except ValueError as error:
            raise InvalidRequest(f"`{self.agent.name}`: {error}", field="grpc_method") from None


def _method_of(capability: AgentCapability | None) -> str:
    return capability.grpc_method.lstrip("/") if capability and capability.grpc_method else INVOKE


def _deadline_seconds(inbound: InboundCall, *, streams: bool) -> float:
    """The gRPC deadline. It stops the work, so unsafe work gets more than its caller's timeout."""
    call = inbound.call
    allowed = (
        call.stream_left if streams else call.chain_left if inbound.capability.unsafe else call.time_left
    )
    return inbound.arrived + allowed - time.monotonic()
