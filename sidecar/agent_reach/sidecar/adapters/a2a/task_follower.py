"""Follows one request at an A2A agent until its task ends or needs input, and cancels it if left early."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable

from agent_reach.errors import ReachError, Unreachable
from agent_reach.http.client import ReplyLost
from agent_reach.http.events import Event, EventSplitter, parse_events
from agent_reach.http.message import Received, Stream
from agent_reach.sidecar.adapters.a2a.card import Interface
from agent_reach.sidecar.adapters.a2a.client import A2aClient, ErrorReply
from agent_reach.sidecar.adapters.a2a.progress import TaskProgress
from agent_reach.sidecar.adapters.http import without_stream
from agent_reach.sidecar.protocols.a2a import wire
from agent_reach.sidecar.protocols.a2a.wire import Part, TaskParams, Update

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 1
_ID_WAIT_SECONDS = 3


class TaskFollower:
    def __init__(self, client: A2aClient, interface: Interface, method: str, progress: TaskProgress) -> None:
        self.progress = progress
        self.streamed = 0  # bytes
        self._client, self._interface, self._method = client, interface, method
        self._opening: asyncio.Task[tuple[Update, list[Part]]] | None = None
        self._stream: Stream | None = None
        self._splitter = EventSplitter()
        self._events: deque[Event] = deque()
        self._poll_seconds = _MIN_POLL_SECONDS

    async def first(self, sending: Awaitable[Received], *, shielded: bool) -> tuple[Update, list[Part]]:
        """The first update, and its new parts. If `shielded`, `stop` can still learn the task's id."""
        if not shielded:
            return await self._open(sending)
        self._opening = asyncio.create_task(self._open(sending))
        return await asyncio.shield(self._opening)

    async def next(self) -> tuple[Update, list[Part]]:
        """The next update: from the stream while there is one, and then by polling."""
        if await self._wait_for_event():
            update = self._client.read(self._interface, self._method, self._events.popleft().data)
        else:
            update = await self._poll()
        return update, self.progress.apply(update)

    async def has_more(self) -> bool:
        """A subscription outlasts a request for input, for as long as the agent keeps it open."""
        if self._method == wire.SUBSCRIBE and self.progress.interrupted:
            return await self._wait_for_event()
        return not self.progress.settled

    @property
    def is_clean(self) -> bool:
        running = self.progress.task_id and not self.progress.settled
        return not (running or self._stream or (self._opening and not self._opening.done()))

    async def stop(self, *, cancel: bool) -> None:
        with contextlib.suppress(ReachError, ErrorReply, TimeoutError):
            try:
                if self._opening:
                    await asyncio.wait_for(self._opening, _ID_WAIT_SECONDS)
            finally:
                await self._close_stream()
            if cancel and self.progress.task_id and not self.progress.settled:
                await self._client.task_request(
                    self._interface, wire.CANCEL, TaskParams(self.progress.task_id)
                )

    async def _open(self, sending: Awaitable[Received]) -> tuple[Update, list[Part]]:
        received, continues = await sending, self.progress.task_id
        if received.status != 200 or not received.stream:
            update = self._client.read_reply(self._interface, self._method, await without_stream(received))
            return update, self.progress.apply(update)
        self._stream = received.stream
        update, parts = await self.next()
        if continues and update.task and self.progress.interrupted:
            # The task as it stood before this message.
            self.progress.status = wire.Status(wire.WORKING)
            return update, []
        return update, parts

    async def _wait_for_event(self) -> bool:
        while self._stream and not self._events:
            try:
                chunk = await anext(self._stream)
            except (StopAsyncIteration, ReplyLost):
                await self._close_stream()  # the task outlives its stream
            else:
                self.streamed += len(chunk)
                self._events.extend(parse_events(self._splitter.feed(chunk)))
        return bool(self._events)

    async def _poll(self) -> Update:
        """Keeps polling an unreachable agent, until the call's deadline cancels this."""
        if not self.progress.task_id:
            raise self._client.reply_lost("its stream ended before it named a task")
        while True:
            await asyncio.sleep(self._poll_seconds)
            self._poll_seconds = min(self._poll_seconds * 1.5, _MAX_POLL_SECONDS)
            try:
                return await self._client.task_request(
                    self._interface, wire.GET, TaskParams(self.progress.task_id)
                )
            except Unreachable:
                continue
            except ErrorReply as error:
                if (status := error.reply.status) not in (429, 502, 503, 504):
                    raise self._client.reply_lost(f"would not say how its task stands ({status})") from None

    async def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()
