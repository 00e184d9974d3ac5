"""Keeps a session open to one replica of the control plane, and fails over to the others."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import grpc

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach._servers.rpc.channel import CHANNEL_OPTIONS, fetch_root, fetch_roots
from agent_reach._servers.rpc.token import Token, roots_tag
from agent_reach.errors import DeadlineExceeded, Forbidden, ReachError, Unavailable
from agent_reach.sidecar.control.credentials import Credentials
from agent_reach.sidecar.control.session import Session, call
from agent_reach.v1 import identity_pb2, identity_pb2_grpc
from agent_reach.v1.registry_pb2 import Hello, Move, RouteUpdate, WatchRequest

log = logging.getLogger(__name__)

RPC_SECONDS = 10
_HEARTBEAT_SECONDS = 5
_UPKEEP_SECONDS = 0.5
_FAILOVER_SECONDS = 3
_MAX_BACKOFF = 2.0
_MAX_BACKOFF_WHEN_OVERLOADED = 10.0
_WARN_EVERY_FAILURES = 30
_RECONNECT_GRACE_SECONDS = 1.0
_MAX_CALL_SECONDS = 3600  # on a session that another has replaced


class _Location(NamedTuple):
    replica: Address  # as the operator gave it
    address: Address  # its mutual-TLS port
    roots: bytes


class ControlConnection:
    def __init__(self, replicas: list[Address], credentials: Credentials) -> None:
        self.session: Session | None = None
        self.problem = "The sidecar is still connecting."
        self.credentials = credentials
        # Shuffled, so that sidecars spread over the replicas.
        self._replicas = itertools.cycle(random.sample(replicas, len(replicas)))
        self._replica_count = len(replicas)
        self._failures, self._has_had_session = 0, False
        self._connected = asyncio.Event()
        self._lost_at = time.monotonic()

    async def current_session(self) -> Session | None:
        """The session, after a short wait if it has only just been lost."""
        await wait_for_event(self._connected, self._lost_at + _RECONNECT_GRACE_SECONDS - time.monotonic())
        return self.session

    async def next_session(self) -> Session:
        """The session, however long it takes to have one."""
        while self.session is None:
            await self._connected.wait()
        return self.session

    async def join(self, *, once: bool = False) -> None:
        """Gets a first certificate, or raises a refusal. With `once`, each replica gets one try."""
        while self.credentials.identity is None and not (once and self._has_tried_all):
            try:
                await self._locate(next(self._replicas))
            except Forbidden:
                raise
            except ReachError as error:
                await self._back_off(error)

    async def follow(self, hello: Callable[[], Hello], apply: Callable[[RouteUpdate], None]) -> None:
        self._hello, self._apply = hello, apply
        for replica in self._replicas:
            try:
                await self._stay_connected(await self._locate(replica))
            except ReachError as error:
                await self._back_off(error)

    async def _locate(self, replica: Address) -> _Location:
        if roots := self.credentials.roots:
            try:
                return await self._locate_under(roots, replica)
            except Unavailable:
                if not self._has_tried_all:
                    raise
        # The root may have been rotated while this sidecar was away.
        return await self._locate_under(await self._roots_of(replica), replica)

    async def _locate_under(self, roots: bytes, replica: Address) -> _Location:
        """Joins first, if there is no valid certificate."""
        credentials, token = self.credentials, self.credentials.token
        async with _channel(replica, grpc.ssl_channel_credentials(roots)) as channel:
            identity = identity_pb2_grpc.IdentityStub(channel)
            if not credentials.roots:
                request = identity_pb2.JoinRequest(signing_request=await credentials.signing_request())
                credentials.accept(
                    await call(identity.Join(request, metadata=token.metadata(), timeout=RPC_SECONDS))
                )
            # With no other replica left to try, giving up would only lose its place in a busy one's queue.
            timeout = RPC_SECONDS if self._has_tried_all else _FAILOVER_SECONDS
            found = await call(identity.Locate(identity_pb2.LocateRequest(), timeout=timeout))
        return _Location(replica, Address(found.host or replica.host, found.port), roots)

    async def _roots_of(self, replica: Address) -> bytes:
        credentials = self.credentials
        if not (known := credentials.root_fingerprints):
            if isinstance(credentials.token, Token):
                return await asyncio.to_thread(fetch_root, replica, credentials.token)
            return await asyncio.to_thread(credentials.token.fetch_roots, replica)
        if roots := await asyncio.to_thread(fetch_roots, replica, known):
            return roots
        raise Forbidden(
            f"The control plane at {replica} has none of the roots that this sidecar trusts: it is another "
            "mesh's, or its root was replaced. Restart the sidecar with a new token."
        )

    @property
    def _has_tried_all(self) -> bool:
        return self._failures >= self._replica_count

    async def _stay_connected(self, location: _Location) -> None:
        """Ends only by raising, when a session breaks that no other has replaced."""
        session = self._open(location)
        try:
            while True:
                try:
                    await session.broken()
                except ReachError:
                    if self.session is None or self.session is session:
                        raise
                    session = self.session
        finally:
            (self.session or session).close()
            if self.session:
                self.session, self._lost_at = None, time.monotonic()
                self._connected.clear()

    def _open(self, location: _Location, move: Move | None = None) -> Session:
        """The new session takes over once it has its snapshot."""
        session = Session(_channel(location.address, self.credentials.for_grpc(location.roots)))
        hello = self._hello()
        hello.MergeFrom(Hello(move=move, returning=self._has_had_session))
        session.depend_on(
            self._watch(location.replica, session, hello),
            self._follow_trust(session),
            self._replace_when_due(location, session),
        )
        return session

    def _take_over(self, session: Session, replica: Address) -> None:
        if self.session:
            self.session.close(_MAX_CALL_SECONDS)
        else:
            log.info("Connected to the control plane at %s", replica)
        self.session, self._failures, self._has_had_session = session, 0, True
        self._connected.set()

    async def _watch(self, replica: Address, session: Session, hello: Hello) -> None:
        version, applied = 0, asyncio.Event()

        async def heartbeats() -> AsyncIterator[WatchRequest]:
            yield WatchRequest(hello=hello)
            while True:
                await wait_for_event(applied, _HEARTBEAT_SECONDS * random.uniform(0.8, 1))
                applied.clear()
                yield WatchRequest(acknowledged=version)

        stream = session.registry.Watch(heartbeats())
        try:
            # Not `async for`, which would hold on to a large snapshot until the next change.
            while isinstance(update := await stream.read(), RouteUpdate):
                if not version:
                    self._take_over(session, replica)
                self._apply(update)
                version = update.version
                applied.set()
                if update.HasField("move"):
                    session.move = Move(share=update.move.share, needs_model=update.move.needs_model)
                del update
            raise Unavailable(f"The control plane at {replica} closed the stream.")
        finally:
            stream.cancel()

    async def _follow_trust(self, session: Session) -> None:
        peer_auth = self.credentials.peer_auth
        stream = session.identity.FollowTrust(peer_auth.revoked)
        try:
            async for trust in stream:
                peer_auth.update(trust.revoked)
                session.roots_differ |= trust.roots_tag != roots_tag(self.credentials.root_fingerprints)
            raise Unavailable("The control plane closed the stream.")
        finally:
            stream.cancel()

    async def _replace_when_due(self, location: _Location, session: Session) -> None:
        """Opens a new session after a renewal, or when asked to move. If a move fails, this one stays."""
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            if self.session is not session:
                continue
            if session.roots_differ or time.time() > self.credentials.renew_at:
                if await self._renew(session):
                    renewed = location._replace(roots=self.credentials.roots or location.roots)
                    await self._hand_over_to(self._open(renewed))
            elif move := session.move:
                session.move = None
                with contextlib.suppress(ReachError):
                    await self._hand_over_to(self._open(await self._locate(next(self._replicas)), move))

    async def _hand_over_to(self, successor: Session) -> None:
        """Raises if the successor fails. If it takes over, it closes the session that this runs in."""
        try:
            await successor.broken()
        finally:
            if self.session is not successor:
                successor.close()

    async def _renew(self, session: Session) -> bool:
        try:
            renewal = session.identity.Renew(identity_pb2.RenewRequest(), timeout=RPC_SECONDS)
            self.credentials.accept(await call(renewal))
        except ReachError as error:
            log.warning("Cannot renew the certificate yet. %s", error.detail)
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            return False
        return True

    async def _back_off(self, error: ReachError) -> None:
        first_rounds = 2 if isinstance(error, Forbidden) else 1  # a change of root shows only in the second
        if self._failures < first_rounds * self._replica_count or self._failures % _WARN_EVERY_FAILURES == 0:
            log.warning("%s The sidecar keeps trying.", error.detail)
        self.problem = error.detail
        # A refused connection costs the control plane nothing, but timeouts mean that it is overloaded.
        is_overloaded = self._has_tried_all and isinstance(error, DeadlineExceeded)
        self._failures += 1
        rounds = min(self._failures // self._replica_count, 10)
        max_backoff = _MAX_BACKOFF_WHEN_OVERLOADED if is_overloaded else _MAX_BACKOFF
        await asyncio.sleep(min(0.05 * 2**rounds, max_backoff) * random.uniform(0.5, 1))


def _channel(address: Address, credentials: grpc.ChannelCredentials) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(str(address), credentials, CHANNEL_OPTIONS)
