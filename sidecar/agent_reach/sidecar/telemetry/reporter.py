"""Answers the control plane's questions about this sidecar's calls. It sends nothing unasked."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

import grpc
from msgspec import json, msgpack

from agent_reach._servers.model.insight import CallFilter
from agent_reach._servers.model.reports import Load
from agent_reach.errors import ReachError
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.control.session import Session, call
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.minutes import Minutes
from agent_reach.sidecar.telemetry.recent import RecentCalls
from agent_reach.sidecar.telemetry.recorder import Recorder
from agent_reach.v1.insight_pb2 import Answer, Question
from agent_reach.v1.insight_pb2_grpc import ReportsStub

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_STREAMS = 1


async def keep_answering(control: ControlConnection, answer: Callable[[Question], Answer]) -> None:
    while True:
        session, began = await control.next_session(), time.monotonic()
        try:
            with contextlib.suppress(ReachError, grpc.aio.UsageError, asyncio.InvalidStateError):
                await call(session.start(_attend(session, answer)))
        except Exception:
            log.exception("Cannot report on calls; they are not affected")
        await asyncio.sleep(max(0, began + _SECONDS_BETWEEN_STREAMS - time.monotonic()))


async def _attend(session: Session, answer: Callable[[Question], Answer]) -> None:
    stream = ReportsStub(session.channel).Attend()
    try:
        async for question in stream:
            await stream.write(answer(question))
    finally:
        stream.cancel()


class Reporter:
    def __init__(self, recorder: Recorder, table: RouteTable, hosted: dict[str, HostedAgent]) -> None:
        self._recorder, self._table, self._hosted = recorder, table, hosted
        self._recent, self._minutes = RecentCalls(), Minutes(table)
        recorder.sinks += [self._recent.add, self._minutes.add]

    def answer(self, question: Question) -> Answer:
        self._recorder.flush()
        if question.HasField("window"):
            batches, incomplete = self._minutes.within(question.window)
            load = msgpack.encode(self._load())
            return Answer(id=question.id, batches=batches, load=load, incomplete=incomplete)
        after = question.after.began if question.HasField("after") else None
        found = self._recent.find(question.scope, json.decode(question.filter, type=CallFilter), after)
        batches = [msgpack.encode(found.records)]
        return Answer(id=question.id, batches=batches, place=found.place, incomplete=found.incomplete)

    def _load(self) -> Load:
        hosted, instances = self._hosted.values(), self._table.instances.values()
        return Load(
            [
                (h.agent.namespace, h.agent.name, h.inflight, h.queued)
                for h in hosted
                if h.inflight or h.queued
            ],
            [(i.agent.namespace, i.agent.name, i.agent.agent_id) for i in instances if i.breaker.open_until],
        )
