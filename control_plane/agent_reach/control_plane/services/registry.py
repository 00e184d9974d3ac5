"""The Registry service: registration, and the stream that carries routes out and heartbeats in."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass

import grpc

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.control_plane.identity.callers import Context, calling_cert, calling_sidecar
from agent_reach.control_plane.identity.own_certificate import OwnCertificate
from agent_reach.control_plane.registry.distribution import Distribution, Subscriber
from agent_reach.control_plane.registry.presence import Presence, SidecarStream
from agent_reach.control_plane.registry.rebalancer import Rebalancer
from agent_reach.control_plane.registry.registrar import Registrar
from agent_reach.control_plane.services.policy_copies import PolicyCopies
from agent_reach.control_plane.services.preflight import advertised_address, preflight, source_host
from agent_reach.control_plane.store.layout import SidecarRecord
from agent_reach.errors import Unavailable
from agent_reach.model.names import MAX_NAME
from agent_reach.v1 import registry_pb2 as pb
from agent_reach.v1.registry_pb2_grpc import RegistryServicer

SILENCE_SECONDS = 15  # three missed heartbeats
_RECORDING_SECONDS = 2


@dataclass(eq=False, repr=False)
class RegistryService(RegistryServicer):
    registrar: Registrar
    presence: Presence
    distribution: Distribution
    certificate: OwnCertificate
    policy_copies: PolicyCopies
    rebalancer: Rebalancer
    silence: float = SILENCE_SECONDS

    async def Register(self, request: pb.RegisterRequest, context: Context) -> pb.RegisterResponse:
        await self.registrar.register(calling_sidecar(context), request.document, healthy=request.healthy)
        return pb.RegisterResponse()

    async def ReportHealth(self, request: pb.HealthReport, context: Context) -> pb.HealthReportResponse:
        await self.registrar.report_health(calling_sidecar(context).id, request.key, healthy=request.healthy)
        return pb.HealthReportResponse()

    async def Deregister(self, request: pb.DeregisterRequest, context: Context) -> pb.DeregisterResponse:
        await self.registrar.deregister(calling_sidecar(context).id, request.key)
        return pb.DeregisterResponse()

    async def Watch(self, request_iterator: object, context: Context) -> None:  # type: ignore[override]
        sidecar = calling_sidecar(context)
        if not (message := await self._read(context)):
            return
        record, acknowledged = await self._receive(sidecar, message.hello, context), _Acknowledged()
        with (
            self.registrar.quotas.reserve_sidecar(sidecar),
            self.presence.track(sidecar.id, record) as stream,
            self.distribution.subscribe(sidecar) as subscriber,
        ):
            if message.hello.HasField("move"):
                await _confirm_move(stream)
            subscriber.held = message.hello.held_digests
            restoring = asyncio.create_task(self.policy_copies.restore_from(message.hello.policy))
            pushing = asyncio.create_task(self._push(subscriber, stream, restoring, acknowledged, context))
            try:
                while (message := await self._read(context)) and not pushing.done():
                    acknowledged.advance(message.acknowledged)
            finally:
                for task in [task for task in (restoring, pushing) if not task.cancel()]:
                    if not task.cancelled():
                        task.result()

    async def _receive(self, sidecar: SidecarIdentity, hello: pb.Hello, context: Context) -> SidecarRecord:
        """Raises unless the sidecar may stay."""
        source = source_host(context.peer())
        address = advertised_address(hello, source)
        if hello.HasField("move"):
            self.rebalancer.admit(hello.move)
        if not (hello.returning and self.presence.address_of(sidecar.id) == str(address)):
            await preflight(sidecar.id, address, source, self.certificate.client_context())
        cert = calling_cert(context)
        return SidecarRecord(
            sidecar.scope,
            str(address),
            hello.hostname[:MAX_NAME],
            hello.version[:MAX_NAME],
            cert.token_id,
            cert.roots_tag,
        )

    async def _read(self, context: Context) -> pb.WatchRequest | None:
        try:
            async with asyncio.timeout(self.silence):
                message = await context.read()
        except TimeoutError:
            raise Unavailable(f"No heartbeat came for {self.silence:g} s. Open the stream again.") from None
        return message if isinstance(message, pb.WatchRequest) else None

    async def _push(
        self,
        subscriber: Subscriber,
        stream: SidecarStream,
        restoring: asyncio.Task[None],
        acknowledged: _Acknowledged,
        context: Context,
    ) -> None:
        # The snapshot should show the sidecar's arrival and policy, but must flow with the store down too.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RECORDING_SECONDS):
                await asyncio.wait([restoring])
                await stream.recorded.wait()
        with contextlib.suppress(grpc.aio.InternalError):
            while True:
                update = await subscriber.next_update()
                if update.snapshot:
                    update.own_address = stream.record.address
                with self.distribution.delivering(subscriber):
                    await context.write(update)
                    version = update.version
                    del update  # it may be large, and the sidecar slow
                    subscriber.release_slot()
                    await acknowledged.wait_for(version)
                await self.distribution.debounce()


async def _confirm_move(stream: SidecarStream) -> None:
    """A replica that is cut off from its store has stale routes, and its sidecars turn suspect."""
    try:
        async with asyncio.timeout(_RECORDING_SECONDS):
            await stream.recorded.wait()
    except TimeoutError:
        raise Unavailable("This replica cannot write to its store. Keep the stream that is open.") from None


class _Acknowledged:
    def __init__(self) -> None:
        self._version = 0
        self._advanced = asyncio.Event()

    def advance(self, version: int) -> None:
        if version > self._version:
            self._version = version
            self._advanced.set()

    async def wait_for(self, version: int) -> None:
        while self._version < version:
            self._advanced.clear()
            await self._advanced.wait()
