"""Makes the control plane's record of this sidecar's agents match the truth here, for ever."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from agent_reach.errors import ReachError
from agent_reach.model.agent import Agent
from agent_reach.model.codec import to_json
from agent_reach.sidecar.control.connection import RPC_SECONDS, ControlConnection
from agent_reach.sidecar.control.session import Session, call
from agent_reach.v1 import registry_pb2

log = logging.getLogger(__name__)

_AT_ONCE = 32
_RETRY_SECONDS = 1
_PATIENCE_SECONDS = 3


class Listing(NamedTuple):
    agent: Agent
    healthy: bool


class Publisher:
    def __init__(self, control: ControlConnection) -> None:
        self._control = control
        self._wanted: dict[str, Listing] = {}
        self._recorded: dict[str, Listing] = {}
        self._unsure: dict[str, None] = {}
        self._failures: dict[str, ReachError] = {}
        self._wake = asyncio.Event()
        self._progress = asyncio.Condition()

    def want(self, key: str, listing: Listing | None) -> None:
        self._failures.pop(key, None)
        self._set(self._wanted, key, listing)

    def observe(self, key: str, listing: Listing | None) -> None:
        """Notes what the control plane says that it holds for this sidecar."""
        self._set(self._recorded, key, listing)

    def observe_nothing(self) -> None:
        for key in {*self._recorded, *self._wanted}:
            self.observe(key, None)

    async def published(self, key: str) -> ReachError | None:
        """Waits a little for the control plane to hear of `key`. Returns its refusal, if that is final."""
        await self._wait_until(lambda: key not in self._unsure or key in self._failures)
        failure = self._failures.get(key)
        return failure if failure and failure.status < 500 else None

    async def caught_up(self) -> None:
        if waiting := list(self._unsure):
            await self._wait_until(
                lambda: all(key not in self._unsure or key in self._failures for key in waiting)
            )

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._control.session and self._unsure:
                fresh = (key for key in self._unsure if key not in self._failures)
                keys = list(itertools.islice(fresh, _AT_ONCE))
                if not keys:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._wake.wait(), _RETRY_SECONDS)
                    self._wake.clear()
                    keys = list(itertools.islice(self._unsure, _AT_ONCE))
                if not (session := self._control.session):
                    break
                await asyncio.gather(*(self._publish(session, key) for key in keys))
                async with self._progress:
                    self._progress.notify_all()

    def _set(self, listings: dict[str, Listing], key: str, listing: Listing | None) -> None:
        if listing:
            listings[key] = listing
        else:
            listings.pop(key, None)
        self._unsure[key] = None
        self._wake.set()

    async def _wait_until(self, done: Callable[[], bool]) -> None:
        if await self._control.current_session():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS), self._progress:
                    await self._progress.wait_for(done)

    async def _publish(self, session: Session, key: str) -> None:
        wanted, recorded = self._wanted.get(key), self._recorded.get(key)
        in_doubt = key in self._failures  # a call that failed may still have landed
        try:
            if wanted != recorded or in_doubt:
                await call(_correction(session, key, wanted, None if in_doubt else recorded))
        except ReachError as failure:
            if key not in self._failures:
                log.warning("The control plane does not know the latest of `%s` yet. %s", key, failure.detail)
            if self._wanted.get(key) is wanted:
                self._failures[key] = failure
            self._unsure[key] = self._unsure.pop(key)  # to the back, so that it holds up no other
            return
        self._failures.pop(key, None)
        if self._recorded.get(key) is recorded:  # else the stream has said something newer
            self.observe(key, wanted)
        if self._wanted.get(key) == self._recorded.get(key):
            del self._unsure[key]


def _correction(
    session: Session, key: str, wanted: Listing | None, recorded: Listing | None
) -> Awaitable[object]:
    if wanted is None:
        return session.registry.Deregister(registry_pb2.DeregisterRequest(key=key), timeout=RPC_SECONDS)
    if recorded and recorded.agent == wanted.agent:
        report = registry_pb2.HealthReport(key=key, healthy=wanted.healthy)
        return session.registry.ReportHealth(report, timeout=RPC_SECONDS)
    request = registry_pb2.RegisterRequest(
        document=to_json(wanted.agent.to_send()).decode(), healthy=wanted.healthy
    )
    return session.registry.Register(request, timeout=RPC_SECONDS)
