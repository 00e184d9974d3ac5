"""Keeps one stream open to some replica of the control plane, for ever."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import grpc

from agent_reach.daemon.address import Address
from agent_reach.errors import Forbidden, ReachError, Unavailable
from agent_reach.rpc.channel import CHANNEL_OPTIONS, fetch_root
from agent_reach.rpc.status import from_rpc_error
from agent_reach.sidecar.credentials import Credentials
from agent_reach.v1 import (
    claims_pb2_grpc,
    identity_pb2,
    identity_pb2_grpc,
    registry_pb2_grpc,
    routing_pb2_grpc,
)
from agent_reach.v1.registry_pb2 import Hello, RouteUpdate, WatchRequest

log = logging.getLogger(__name__)

T = TypeVar("T")

RPC_SECONDS = 10
_HEARTBEAT_SECONDS = 5
_LONGEST_PAUSE = 2.0
_REPEAT_COMPLAINT_EVERY = 30
_RECONNECT_GRACE = 1.0


async def call(rpc: Awaitable[T]) -> T:
    """Awaits a call to the control plane, with typed errors."""
    try:
        return await rpc
    except grpc.aio.AioRpcError as error:
        raise from_rpc_error(error) from None
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        # grpc reports a call whose channel or stream went away under it as cancelled.
        raise Unavailable("The connection to the control plane broke.") from None


class Session:
    """The services of the replica that the stream is open to."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self.registry = registry_pb2_grpc.RegistryStub(channel)
        self.claims = claims_pb2_grpc.ClaimsStub(channel)
        self.routing = routing_pb2_grpc.RoutingStub(channel)
        self.identity = identity_pb2_grpc.IdentityStub(channel)


class ControlConnection:
    def __init__(self, replicas: list[Address], credentials: Credentials) -> None:
        self.session: Session | None = None
        self.problem = "The sidecar is still connecting."
        self._credentials = credentials
        # Shuffled, so that sidecars spread over the replicas.
        self._replicas = itertools.cycle(random.sample(replicas, len(replicas)))
        self._replica_count = len(replicas)
        self._failures = 0
        self._connected = asyncio.Event()
        self._lost_at = asyncio.get_running_loop().time()

    @property
    def credentials(self) -> Credentials:
        return self._credentials

    async def current_session(self) -> Session | None:
        """The session, after a short wait if it has only just been lost."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._lost_at + _RECONNECT_GRACE):
                await self._connected.wait()
        return self.session

    async def join(self, *, once: bool = False) -> None:
        """Gets a first certificate, or raises a refusal. With `once`, each replica gets one try."""
        while self._credentials.identity is None and not (once and self._failures >= self._replica_count):
            try:
                await self._locate(next(self._replicas))
            except Forbidden:
                raise
            except ReachError as error:
                await self._pause_after(error)

    async def follow(self, hello: Callable[[], Hello], apply: Callable[[RouteUpdate], None]) -> None:
        for replica in self._replicas:
            try:
                address = await self._locate(replica)
                async with _channel(address, self._credentials.for_grpc()) as channel:
                    await call(self._watch(replica, Session(channel), hello(), apply))
            except ReachError as error:
                await self._pause_after(error)

    async def _locate(self, replica: Address) -> Address:
        """The replica's mutual-TLS address. Joins first, if there is no valid certificate."""
        credentials, token = self._credentials, self._credentials.token
        known_roots = credentials.roots
        roots = known_roots or await asyncio.to_thread(fetch_root, replica, token)
        async with _channel(replica, grpc.ssl_channel_credentials(roots)) as channel:
            identity = identity_pb2_grpc.IdentityStub(channel)
            if not known_roots:
                request = identity_pb2.JoinRequest(signing_request=await credentials.signing_request())
                credentials.accept(
                    await call(identity.Join(request, metadata=token.metadata(), timeout=RPC_SECONDS))
                )
            location = await call(identity.Locate(identity_pb2.LocateRequest(), timeout=3))
        return Address(location.host or replica.host, location.port)

    async def _watch(
        self,
        replica: Address,
        session: Session,
        hello: Hello,
        apply: Callable[[RouteUpdate], None],
    ) -> None:
        version, applied = 0, asyncio.Event()

        async def heartbeats() -> AsyncIterator[WatchRequest]:
            yield WatchRequest(hello=hello)
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(applied.wait(), _HEARTBEAT_SECONDS * random.uniform(0.8, 1))
                applied.clear()
                yield WatchRequest(acknowledged=version)

        stream = session.registry.Watch(heartbeats())
        renewing = asyncio.create_task(self._keep_renewing(session))
        try:
            async for update in stream:
                if self.session is None:
                    log.info("Connected to the control plane at %s", replica)
                    self.session, self._failures = session, 0
                    self._connected.set()
                apply(update)
                version = update.version
                applied.set()
            raise Unavailable(f"The control plane at {replica} closed the stream.")
        finally:
            stream.cancel()
            renewing.cancel()
            if self.session:
                self.session, self._lost_at = None, asyncio.get_running_loop().time()
                self._connected.clear()

    async def _keep_renewing(self, session: Session) -> None:
        while True:
            if self._credentials.renewal_due:
                try:
                    renewal = session.identity.Renew(identity_pb2.RenewRequest(), timeout=RPC_SECONDS)
                    self._credentials.accept(await call(renewal))
                except ReachError as error:
                    log.warning("Cannot renew the certificate yet. %s", error.detail)
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _pause_after(self, error: ReachError) -> None:
        if self._failures < self._replica_count or self._failures % _REPEAT_COMPLAINT_EVERY == 0:
            log.warning("%s The sidecar keeps trying.", error.detail)
        self.problem = error.detail
        self._failures += 1
        rounds = min(self._failures // self._replica_count, 10)
        await asyncio.sleep(min(0.05 * 2**rounds, _LONGEST_PAUSE) * random.uniform(0.5, 1))


def _channel(address: Address, credentials: grpc.ChannelCredentials) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(str(address), credentials, CHANNEL_OPTIONS)
