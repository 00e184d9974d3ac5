"""Calls agents through a sidecar.

A client never sends a request twice. If it fails before the write it raises `Unavailable`, and after it
`OutcomeUnknown`; retrying is the sidecar's job, since only that knows whether the work is safe to repeat.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

from msgspec.structs import replace

from agent_reach._client import operations
from agent_reach._client.blocking import BlockingPool
from agent_reach._client.bypass import Bypass
from agent_reach._client.nonblocking import LoopPools
from agent_reach._client.streams import AsyncStream, Stream
from agent_reach._client.task_wait import TaskWait
from agent_reach.errors import OutcomeUnknown, Unavailable
from agent_reach.model.agent import ListedAgent
from agent_reach.model.call import (
    CallContext,
    CallInfo,
    Decision,
    Feedback,
    Priority,
    ReachReply,
    ReachRequest,
    StoredFeedback,
    Task,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "AgentFilters",
    "AsyncReachClient",
    "AsyncStream",
    "CallOptions",
    "Feedback",
    "ReachClient",
    "Stream",
    "Task",
]


class _SharedOptions(TypedDict, total=False):
    namespace: str | None
    tags: list[str]
    timeout: float | str | None


class RouteOptions(_SharedOptions, total=False):
    fill: bool


class CallOptions(_SharedOptions, total=False):
    """The other fields of `ReachRequest`."""

    query: str | None
    priority: Priority | None
    token_budget: int | None
    context: CallContext | Mapping[str, Any] | None
    broadcast: bool | None
    conversation: str | None


class AgentFilters(TypedDict, total=False):
    agent_id: str | None
    name: str | None
    namespace: str | None
    capability: str | None
    tag: str | None


class ReachClient:
    """A blocking client, which any number of threads may share.

    `gateway_url` is the sidecar: by default `REACH_URL`, else http://127.0.0.1:8899.
    `direct` maps agents' names to their endpoints (by default `REACH_DIRECT`, else none). While the sidecar
    takes no connection, unkeyed calls to them go straight there, with none of the mesh's checks.
    """

    def __init__(self, gateway_url: str | None = None, *, direct: Mapping[str, str] | None = None) -> None:
        self._bypass = Bypass(direct)
        sidecar = operations.SidecarEndpoint(gateway_url)
        self.gateway_url, self._pool = sidecar.url, BlockingPool(sidecar)

    def call(
        self,
        agent: str | None = None,
        capability: str | None = None,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[CallOptions],
    ) -> ReachReply:
        """Calls by name, by `query`, or both. Repeats with one `idempotency_key` run at most once."""
        return self.send(_call(agent, capability, payload, options), idempotency_key=idempotency_key)

    def send(self, request: ReachRequest, *, idempotency_key: str | None = None) -> ReachReply:
        try:
            return self._pool.perform(operations.send(request, idempotency_key))
        except operations.SidecarUnavailable as unavailable:
            agent, operation = self._bypass.direct_call(unavailable, request, idempotency_key)
        with closing(BlockingPool(agent)) as pool:
            return pool.perform(operation)

    def stream(
        self,
        agent: str | ReachRequest | None = None,
        capability: str | None = None,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Stream:
        """The agent's values as they come. It takes what `call` does, or a `ReachRequest`."""
        operation = operations.send(_call(agent, capability, payload, options), idempotency_key, stream=True)
        return Stream(partial(self._pool.stream, operation))

    def start_task(
        self,
        agent: str | ReachRequest | None = None,
        capability: str | None = None,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        """Starts a call that outlives this process. It takes what `stream` does."""
        request = _call(agent, capability, payload, options)
        return self._pool.perform(operations.start_task(request, idempotency_key))

    def get_task(self, task: Task | str) -> Task:
        """Returns a task's current state."""
        return self._pool.perform(operations.get_task(task))

    def wait_for_task(self, task: Task | str, *, timeout: float | str | None = None) -> ReachReply:
        """Returns or raises as `call` would. It survives a sidecar restart, and never cancels the task."""
        wait = TaskWait(task, timeout, time.monotonic())
        while True:
            try:
                state = self._pool.perform(wait.next_poll(time.monotonic()))
            except (Unavailable, OutcomeUnknown) as error:
                time.sleep(wait.retry_delay(error, time.monotonic()))
            else:
                if reply := wait.on_poll(state, time.monotonic()):
                    return reply

    def cancel_task(self, task: Task | str) -> Task:
        """Cancels a task that runs. One that has ended is returned for the last time, and forgotten."""
        return self._pool.perform(operations.cancel_task(task))

    def route(self, query: str | ReachRequest, **options: Unpack[RouteOptions]) -> Decision:
        """Where a request would go, and why, without calling anyone."""
        return self._pool.perform(operations.route(_route_request(query, options)))

    def feedback(
        self, query: str, capability: str | None, *, agent: str | None = None, namespace: str | None = None
    ) -> StoredFeedback:
        """Teaches routing where `query` belongs; None means nowhere. The mesh stores the query's text."""
        given = Feedback(query=query, capability=capability, agent=agent, namespace=namespace)
        return self.add_feedback([given])[0]

    def add_feedback(self, feedback: Iterable[Feedback]) -> list[StoredFeedback]:
        """Stores all of it, or none. A query given again replaces its earlier label."""
        return self._pool.perform(operations.add_feedback(list(feedback)))

    def list_feedback(self) -> list[StoredFeedback]:
        """What was given in this caller's namespace and below it, newest first."""
        return self._pool.perform(operations.list_feedback())

    def undo_feedback(self, *ids: str) -> list[StoredFeedback]:
        """Removes feedback, and returns it."""
        return self._pool.perform(operations.undo_feedback(ids))

    def agents(self, **filters: Unpack[AgentFilters]) -> list[ListedAgent]:
        """The instances that this caller may see. Filters are exact, and all must hold."""
        return self._pool.perform(operations.agents(filters))

    def context(self, handle: str | None = None) -> CallInfo:
        """What the mesh knows of the call being served, or of `handle`'s: its path, user, budget and more."""
        return self._pool.perform(operations.context(handle))

    def close(self) -> None:
        """Closes idle connections. The client stays usable."""
        self._pool.close()

    def __enter__(self) -> ReachClient:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncReachClient:
    """`ReachClient` for asyncio. Any number of tasks, and of event loops, may share one."""

    def __init__(self, gateway_url: str | None = None, *, direct: Mapping[str, str] | None = None) -> None:
        self._bypass = Bypass(direct)
        sidecar = operations.SidecarEndpoint(gateway_url)
        self.gateway_url, self._pool = sidecar.url, LoopPools(sidecar)

    async def call(
        self,
        agent: str | None = None,
        capability: str | None = None,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[CallOptions],
    ) -> ReachReply:
        return await self.send(_call(agent, capability, payload, options), idempotency_key=idempotency_key)

    async def send(self, request: ReachRequest, *, idempotency_key: str | None = None) -> ReachReply:
        try:
            return await self._pool.perform(operations.send(request, idempotency_key))
        except operations.SidecarUnavailable as unavailable:
            agent, operation = self._bypass.direct_call(unavailable, request, idempotency_key)
        with closing(LoopPools(agent)) as pool:
            return await pool.perform(operation)

    def stream(
        self,
        agent: str | ReachRequest | None = None,
        capability: str | None = None,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncStream:
        operation = operations.send(_call(agent, capability, payload, options), idempotency_key, stream=True)
        return AsyncStream(partial(self._pool.stream, operation))

    async def start_task(
        self,
        agent: str | ReachRequest | None = None,
        capability: str | None = None,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        request = _call(agent, capability, payload, options)
        return await self._pool.perform(operations.start_task(request, idempotency_key))

    async def get_task(self, task: Task | str) -> Task:
        return await self._pool.perform(operations.get_task(task))

    async def wait_for_task(self, task: Task | str, *, timeout: float | str | None = None) -> ReachReply:
        wait = TaskWait(task, timeout, time.monotonic())
        while True:
            try:
                state = await self._pool.perform(wait.next_poll(time.monotonic()))
            except (Unavailable, OutcomeUnknown) as error:
                await asyncio.sleep(wait.retry_delay(error, time.monotonic()))
            else:
                if reply := wait.on_poll(state, time.monotonic()):
                    return reply

    async def cancel_task(self, task: Task | str) -> Task:
        return await self._pool.perform(operations.cancel_task(task))

    async def route(self, query: str | ReachRequest, **options: Unpack[RouteOptions]) -> Decision:
        return await self._pool.perform(operations.route(_route_request(query, options)))

    async def feedback(
        self, query: str, capability: str | None, *, agent: str | None = None, namespace: str | None = None
    ) -> StoredFeedback:
        given = Feedback(query=query, capability=capability, agent=agent, namespace=namespace)
        return (await self.add_feedback([given]))[0]

    async def add_feedback(self, feedback: Iterable[Feedback]) -> list[StoredFeedback]:
        return await self._pool.perform(operations.add_feedback(list(feedback)))

    async def list_feedback(self) -> list[StoredFeedback]:
        return await self._pool.perform(operations.list_feedback())

    async def undo_feedback(self, *ids: str) -> list[StoredFeedback]:
        return await self._pool.perform(operations.undo_feedback(ids))

    async def agents(self, **filters: Unpack[AgentFilters]) -> list[ListedAgent]:
        return await self._pool.perform(operations.agents(filters))

    async def context(self, handle: str | None = None) -> CallInfo:
        return await self._pool.perform(operations.context(handle))

    async def aclose(self) -> None:
        self._pool.close()
        await asyncio.sleep(0)

    async def __aenter__(self) -> AsyncReachClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _call(
    agent: str | ReachRequest | None, capability: str | None, payload: Any, options: Mapping[str, Any]
) -> ReachRequest:
    if isinstance(agent, ReachRequest):
        given = {"capability": capability, "payload": payload, **options}
        return replace(agent, **{name: value for name, value in given.items() if value is not None})
    return ReachRequest(agent=agent, capability=capability, payload=payload, **options)


def _route_request(query: str | ReachRequest, options: Mapping[str, Any]) -> ReachRequest:
    return replace(query if isinstance(query, ReachRequest) else ReachRequest(query=query), **options)
