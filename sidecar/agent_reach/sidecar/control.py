"""Keeps one stream open to some replica of the control plane, for ever."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar, cast

import grpc

from agent_reach.daemon.address import Address
from agent_reach.errors import Forbidden, ReachError, Unavailable
from agent_reach.rpc.channel import CHANNEL_OPTIONS, fetch_root, fetch_roots
from agent_reach.rpc.status import from_rpc_error
from agent_reach.rpc.token import Token, roots_tag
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
_RENEWAL_CHECK_SECONDS = 0.5
_LONGEST_PAUSE = 2.0
_REPEAT_COMPLAINT_EVERY = 30
_RECONNECT_GRACE = 1.0
_BROKE = "The connection to the control plane broke."
_CHANNELS_KEPT = 3  # the earlier ones only finish the calls that they have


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
        raise Unavailable(_BROKE) from None


class _ClosableChannel:
    """grpc refuses a call on a closed channel as it is made, before `call` has anything to await."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> object:
        return getattr(self._channel, name)

    def unary_unary(self, *method: Any, **codecs: Any) -> Callable[..., object]:
        rpc = self._channel.unary_unary(*method, **codecs)

        def start(request: object, **options: Any) -> object:
            try:
                return rpc(request, **options)
            except grpc.aio.UsageError:
                raise Unavailable(_BROKE) from None

        return start


class Session:
    """The services of the replica that the stream is open to."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel = cast("grpc.aio.Channel", _ClosableChannel(channel))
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

    async def next_session(self) -> Session:
        """The session, however long it takes to have one."""
        while self.session is None:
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
                await self._stay_with(replica, hello, apply)
            except ReachError as error:
                await self._pause_after(error)

    async def _locate(self, replica: Address) -> tuple[Address, bytes]:
        """The replica's mutual-TLS address, and its roots. Joins first, if there is no valid certificate."""
        credentials, token = self._credentials, self._credentials.token
        known_roots = credentials.roots
        roots = await self._roots_of(replica)
        async with _channel(replica, grpc.ssl_channel_credentials(roots)) as channel:
            identity = identity_pb2_grpc.IdentityStub(channel)
            if not known_roots:
                request = identity_pb2.JoinRequest(signing_request=await credentials.signing_request())
                credentials.accept(
                    await call(identity.Join(request, metadata=token.metadata(), timeout=RPC_SECONDS))
                )
            location = await call(identity.Locate(identity_pb2.LocateRequest(), timeout=3))
        return Address(location.host or replica.host, location.port), roots

    async def _roots_of(self, replica: Address) -> bytes:
        credentials = self._credentials
        if not (known := credentials.root_fingerprints):
            if isinstance(credentials.token, Token):
                return await asyncio.to_thread(fetch_root, replica, credentials.token)
            return await asyncio.to_thread(credentials.token.fetch_roots, replica)
        if credentials.roots and self._failures < self._replica_count:
            return credentials.roots
        # The root may have been rotated while this sidecar was away.
        if roots := await asyncio.to_thread(fetch_roots, replica, known):
            return roots
        raise Forbidden(
            f"The control plane at {replica} has none of the roots that this sidecar trusts: it is another "
            "mesh's, or its root was replaced. Restart the sidecar with a new token."
        )

    async def _stay_with(
        self, replica: Address, hello: Callable[[], Hello], apply: Callable[[RouteUpdate], None]
    ) -> None:
        """Ends only by raising. Each new certificate gets a new connection, before the last is let go."""
        address, roots = await self._locate(replica)
        channels: deque[grpc.aio.Channel] = deque()
        tasks: list[asyncio.Task[None]] = []
        superseded: list[asyncio.Task[None]] = []
        try:
            while True:
                channels.append(_channel(address, self._credentials.for_grpc(roots)))
                session, roots_differ = Session(channels[-1]), asyncio.Event()
                tasks = [
                    _start(self._watch(replica, session, hello(), apply, superseded)),
                    _start(self._follow_trust(session, roots_differ)),
                    _start(self._renew_when_due(session, roots_differ)),
                ]
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                superseded, roots = tasks, self._credentials.roots or roots
                if len(channels) == _CHANNELS_KEPT:
                    await channels.popleft().close()
        finally:
            for task in tasks + superseded:
                task.cancel()
            if self.session:
                self.session, self._lost_at = None, asyncio.get_running_loop().time()
                self._connected.clear()
            await asyncio.gather(*(channel.close() for channel in channels))

    async def _watch(
        self,
        replica: Address,
        session: Session,
        hello: Hello,
        apply: Callable[[RouteUpdate], None],
        superseded: list[asyncio.Task[None]],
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
        try:
            async for update in stream:
                if not version:
                    if self.session is None:
                        log.info("Connected to the control plane at %s", replica)
                    for task in superseded:
                        task.cancel()
                    self.session, self._failures = session, 0
                    self._connected.set()
                apply(update)
                version = update.version
                applied.set()
            raise Unavailable(f"The control plane at {replica} closed the stream.")
        finally:
            stream.cancel()

    async def _follow_trust(self, session: Session, roots_differ: asyncio.Event) -> None:
        vetting = self._credentials.vetting
        stream = session.identity.FollowTrust(vetting.revoked)
        try:
            async for trust in stream:
                vetting.learn(trust.revoked)
                if trust.roots_tag != roots_tag(self._credentials.root_fingerprints):
                    roots_differ.set()
            raise Unavailable("The control plane closed the stream.")
        finally:
            stream.cancel()

    async def _renew_when_due(self, session: Session, roots_differ: asyncio.Event) -> None:
        """Returns with a new certificate."""
        while True:
            await asyncio.sleep(_RENEWAL_CHECK_SECONDS)
            if self.session is session and (
                roots_differ.is_set() or time.time() > self._credentials.renew_at
            ):
                try:
                    renewal = session.identity.Renew(identity_pb2.RenewRequest(), timeout=RPC_SECONDS)
                    return self._credentials.accept(await call(renewal))
                except ReachError as error:
                    log.warning("Cannot renew the certificate yet. %s", error.detail)
                    await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _pause_after(self, error: ReachError) -> None:
        first_rounds = 2 if isinstance(error, Forbidden) else 1  # a change of root shows only in the second
        if (
            self._failures < first_rounds * self._replica_count
            or self._failures % _REPEAT_COMPLAINT_EVERY == 0
        ):
            log.warning("%s The sidecar keeps trying.", error.detail)
        self.problem = error.detail
        self._failures += 1
        rounds = min(self._failures // self._replica_count, 10)
        await asyncio.sleep(min(0.05 * 2**rounds, _LONGEST_PAUSE) * random.uniform(0.5, 1))


def _start(work: Awaitable[None]) -> asyncio.Task[None]:
    task = asyncio.create_task(call(work))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody awaits an old stream
    return task


def _channel(address: Address, credentials: grpc.ChannelCredentials) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(str(address), credentials, CHANNEL_OPTIONS)
