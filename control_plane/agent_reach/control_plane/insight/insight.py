"""The whole mesh's traffic and recent calls, whichever replica is asked."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import DecodeError, json, msgpack
from msgspec.structs import replace

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.insight import DEFAULT_WINDOW, MAX_CALLS, MAX_WINDOW, CallFilter, Traffic
from agent_reach._servers.model.record import CallRecord
from agent_reach._servers.model.reports import Flow, Load, ended_at, select
from agent_reach.control_plane.insight.relay import Relay
from agent_reach.control_plane.insight.report_authz import may_report, with_visible_candidates
from agent_reach.control_plane.insight.totals import TrafficSum
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.registry.visibility import overlap
from agent_reach.errors import InvalidRequest
from agent_reach.model.names import within
from agent_reach.v1.insight_pb2 import Answer, Cursor, Question

_MAX_FILTER = 4096
_MAX_NAMED = 5
_MAX_TIMESTAMP = 1e11  # Unix seconds; a later one could not be shown as a date


class CallPage(NamedTuple):
    calls: list[CallRecord]  # newest first
    notes: list[str]
    cursor: Cursor


class Insight:
    """Each method shows only what `scope` may see. The empty scope sees everything."""

    def __init__(self, relay: Relay, informer: Informer) -> None:
        self._relay, self._informer = relay, informer

    async def traffic(
        self, scope: str, window: int = DEFAULT_WINDOW, only: tuple[str, str] | None = None
    ) -> Traffic:
        """With `only`, a namespace and a name, the calls to other agents are not counted."""
        if not 0 < window <= MAX_WINDOW:
            raise InvalidRequest(f"The window must be from 1 to {MAX_WINDOW} seconds, got {window}.")
        total = TrafficSum(self._informer.policy, scope)

        def take(sidecar: SidecarIdentity, answer: Answer) -> None:
            flows = [flow for batch in answer.batches for flow in msgpack.decode(batch, type=list[Flow])]
            if only:
                flows = [flow for flow in flows if (flow.namespace, flow.agent) == only]
            total.add(sidecar, flows, msgpack.decode(answer.load, type=Load))

        question = Question(scope=scope, window=window)
        notes = await self._gather(question, take, "The oldest minutes no longer fit in the memory of")
        return total.traffic(window, notes)

    async def page(self, scope: str, wanted: CallFilter, after: Cursor | None = None) -> CallPage:
        """With the cursor of an earlier page, all that fit and have ended since, whatever the limit.

        With `both_halves`, a task's id stands for its whole trace.
        """
        page = await self._page(scope, wanted, after)
        if wanted.both_halves and wanted.trace_id:
            for record in page.calls:
                if record.task_id == wanted.trace_id != record.trace_id:
                    return await self._page(scope, replace(wanted, trace_id=record.trace_id), after)
        return page

    async def _page(self, scope: str, wanted: CallFilter, after: Cursor | None) -> CallPage:
        if not 0 <= wanted.limit <= MAX_CALLS:
            raise InvalidRequest(f"The limit must be from 0 to {MAX_CALLS}, got {wanted.limit}.")
        if len(filter_ := json.encode(wanted).decode()) > _MAX_FILTER:
            raise InvalidRequest(f"A filter may have {_MAX_FILTER} characters. Shorten it.")
        cursor = Cursor(began=after.began, places=after.places) if after else Cursor(began=time.time_ns())
        policy = self._informer.policy
        calls: list[CallRecord] = []

        def take(sidecar: SidecarIdentity, answer: Answer) -> None:
            reported = [r for batch in answer.batches for r in msgpack.decode(batch, type=list[CallRecord])]
            if not after and calls and len(calls) == wanted.limit:  # in a large mesh, most are too old
                oldest = ended_at(calls[-1])
                reported = [record for record in reported if ended_at(record) > oldest]
            accepted = [r for r in reported if may_report(sidecar, r) and _has_valid_times(r)]
            calls.extend(with_visible_candidates(r, policy, scope) for r in select(accepted, scope, wanted))
            if not after:
                calls[:] = heapq.nlargest(wanted.limit, calls, key=ended_at)
            cursor.places[sidecar.id] = answer.place

        question = Question(scope=scope, filter=filter_, after=after)
        notes = await self._gather(question, take, "Calls were dropped before they could be read, at")
        return CallPage(sorted(calls, key=ended_at, reverse=True), notes, cursor)

    async def _gather(
        self, question: Question, take: Callable[[SidecarIdentity, Answer], None], if_incomplete: str
    ) -> list[str]:
        """Hands each answer to `take`, and returns notes on what is missing."""
        informer, scope = self._informer, question.scope
        unheard = {
            id_
            for id_, record in informer.sidecars.items()
            if overlap(record.scope, scope) and (informer.leases_of(id_) or informer.hosted_by(id_))
        }
        answers, silent_replicas = await self._relay.ask(question)
        incomplete = set()
        for name, answer in answers.items():
            sidecar = SidecarIdentity.from_spiffe_id(name)
            with contextlib.suppress(DecodeError, UnicodeDecodeError):
                take(sidecar, answer)
                unheard.discard(sidecar.id)
            if answer.incomplete:
                incomplete.add(sidecar.id)
            await asyncio.sleep(0)  # lets route updates and claims run meanwhile
        notes = []
        if silent_replicas:
            notes.append(f"{silent_replicas} of the control plane's replicas did not answer.")
        if unheard:
            notes.append(f"Calls may be missing: no answer from {self._named(unheard, scope)}.")
        if incomplete:
            notes.append(f"{if_incomplete} {self._named(incomplete, scope)}.")
        return notes

    def _named(self, ids: set[str], scope: str) -> str:
        records = ((id_, self._informer.sidecars.get(id_)) for id_ in sorted(ids))
        names = [f"{id_} on {r.hostname}" for id_, r in records if r and within(r.scope, scope)][:_MAX_NAMED]
        count = "1 sidecar" if len(ids) == 1 else f"{len(ids)} sidecars"
        return f"{count} ({', '.join(names)}{', …' if len(names) < len(ids) else ''})" if names else count


def _has_valid_times(record: CallRecord) -> bool:
    return 0 <= record.started <= ended_at(record) < _MAX_TIMESTAMP
