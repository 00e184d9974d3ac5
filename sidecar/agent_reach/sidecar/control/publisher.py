"""Reconciles the control plane's record of this sidecar's agents with what is hosted here."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach.errors import ReachError
from agent_reach.model.agent import Agent
from agent_reach.model.codec import to_json
from agent_reach.sidecar.control.connection import RPC_SECONDS, ControlConnection
from agent_reach.sidecar.control.session import Session, call
from agent_reach.v1 import registry_pb2

log = logging.getLogger(__name__)

_MAX_CONCURRENT = 32
_RETRY_SECONDS = 1
_MAX_WAIT_SECONDS = 3


class Listing(NamedTuple):
    agent: Agent
    healthy: bool


class Publisher:
    def __init__(self, control: ControlConnection) -> None:
        self._control = control
        self._desired: dict[str, Listing] = {}
        self._observed: dict[str, Listing] = {}
        self._dirty: dict[str, None] = {}
        self._failures: dict[str, ReachError] = {}
        self._wake = asyncio.Event()
        self._progress = asyncio.Condition()

    def set_desired(self, key: str, listing: Listing | None) -> None:
        self._failures.pop(key, None)
        self._set(self._desired, key, listing)

    def observe(self, key: str, listing: Listing | None) -> None:
        """Notes what the control plane says that it holds for this sidecar."""
        self._set(self._observed, key, listing)

    def observe_nothing(self) -> None:
        for key in {*self._observed, *self._desired}:
            self.observe(key, None)

    async def published(self, key: str) -> ReachError | None:
        """Waits a little for the control plane to hear of `key`. Returns its refusal, if that is final."""
        await self._wait_until(lambda: key not in self._dirty or key in self._failures)
        failure = self._failures.get(key)
        return failure if failure and failure.status < 500 else None

    async def caught_up(self) -> None:
        if waiting := list(self._dirty):
            await self._wait_until(
                lambda: all(key not in self._dirty or key in self._failures for key in waiting)
            )

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._control.session and self._dirty:
                fresh = (key for key in self._dirty if key not in self._failures)
                keys = list(itertools.islice(fresh, _MAX_CONCURRENT))
                if not keys:
                    await wait_for_event(self._wake, _RETRY_SECONDS)
                    self._wake.clear()
                    keys = list(itertools.islice(self._dirty, _MAX_CONCURRENT))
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
        self._dirty[key] = None
        self._wake.set()

    async def _wait_until(self, done: Callable[[], bool]) -> None:
        if await self._control.current_session():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_MAX_WAIT_SECONDS), self._progress:
                    await self._progress.wait_for(done)

    async def _publish(self, session: Session, key: str) -> None:
        desired, observed = self._desired.get(key), self._observed.get(key)
        may_have_landed = key in self._failures  # despite the error
        try:
            if desired != observed or may_have_landed:
                await call(_reconcile(session, key, desired, None if may_have_landed else observed))
        except ReachError as failure:
            if key not in self._failures:
                log.warning("The control plane does not know the latest of `%s` yet. %s", key, failure.detail)
            if self._desired.get(key) is desired:
                self._failures[key] = failure
            self._dirty[key] = self._dirty.pop(key)  # to the back, so that it holds up no other
            return
        self._failures.pop(key, None)
        if self._observed.get(key) is observed:  # else the stream has said something newer
            self.observe(key, desired)
        if self._desired.get(key) == self._observed.get(key):
            del self._dirty[key]


def _reconcile(
    session: Session, key: str, desired: Listing | None, observed: Listing | None
) -> Awaitable[object]:
    if desired is None:
        return session.registry.Deregister(registry_pb2.DeregisterRequest(key=key), timeout=RPC_SECONDS)
    if observed and observed.agent == desired.agent:
        report = registry_pb2.HealthReport(key=key, healthy=desired.healthy)
        return session.registry.ReportHealth(report, timeout=RPC_SECONDS)
    request = registry_pb2.RegisterRequest(
        document=to_json(desired.agent.to_send()).decode(), healthy=desired.healthy
    )
    return session.registry.Register(request, timeout=RPC_SECONDS)
