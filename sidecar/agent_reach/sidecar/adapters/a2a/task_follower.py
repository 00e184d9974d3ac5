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
from agent_reach.sidecar.adapters.a2a.client import Declined, Peer, whole
from agent_reach.sidecar.adapters.a2a.progress import Progress
from agent_reach.sidecar.protocols.a2a import wire
from agent_reach.sidecar.protocols.a2a.wire import Part, TaskParams, Update

_FIRST_PAUSE, _MAX_PAUSE = 0.02, 1
_ID_WAIT_SECONDS = 3


class Run:
    def __init__(self, peer: Peer, via: Interface, method: str, progress: Progress) -> None:
        self.progress = progress
        self.streamed = 0  # bytes
        self._peer, self._via, self._method = peer, via, method
        self._opening: asyncio.Task[tuple[Update, list[Part]]] | None = None
        self._stream: Stream | None = None
        self._splitter = EventSplitter()
        self._events: deque[Event] = deque()
        self._pause = _FIRST_PAUSE

    async def first(self, sending: Awaitable[Received], *, shielded: bool) -> tuple[Update, list[Part]]:
        """The first update, and its new parts. If `shielded`, `stop` can still learn the task's id."""
        if not shielded:
            return await self._open(sending)
        self._opening = asyncio.create_task(self._open(sending))
        return await asyncio.shield(self._opening)

    async def next(self) -> tuple[Update, list[Part]]:
        """From the stream while there is one, and then by asking."""
        if await self._wait_for_event():
            update = self._peer.read(self._via, self._method, self._events.popleft().data)
        else:
            update = await self._poll()
        return update, self.progress.apply(update)

    async def has_more(self) -> bool:
        """A subscription goes on past a question, for as long as the agent keeps it open."""
        if self._method == wire.SUBSCRIBE and self.progress.interrupted:
            return await self._wait_for_event()
        return not self.progress.settled

    @property
    def leaves_nothing(self) -> bool:
        running = self.progress.task_id and not self.progress.settled
        return not (running or self._stream or (self._opening and not self._opening.done()))

    async def stop(self, *, cancel: bool) -> None:
        with contextlib.suppress(ReachError, Declined, TimeoutError):
            try:
                if self._opening:
                    await asyncio.wait_for(self._opening, _ID_WAIT_SECONDS)
            finally:
                await self._close_stream()
            if cancel and self.progress.task_id and not self.progress.settled:
                await self._peer.about_task(self._via, wire.CANCEL, TaskParams(self.progress.task_id))

    async def _open(self, sending: Awaitable[Received]) -> tuple[Update, list[Part]]:
        received, continues = await sending, self.progress.task_id
        if received.status != 200 or not received.stream:
            update = self._peer.read_reply(self._via, self._method, await whole(received))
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
                piece = await anext(self._stream)
            except (StopAsyncIteration, ReplyLost):
                await self._close_stream()  # the task outlives its stream
            else:
                self.streamed += len(piece)
                self._events.extend(parse_events(self._splitter.feed(piece)))
        return bool(self._events)

    async def _poll(self) -> Update:
        """An agent that is away is asked again, until the call's deadline cancels this."""
        if not self.progress.task_id:
            raise self._peer.reply_lost("its stream ended before it named a task")
        while True:
            await asyncio.sleep(self._pause)
            self._pause = min(self._pause * 1.5, _MAX_PAUSE)
            try:
                return await self._peer.about_task(self._via, wire.GET, TaskParams(self.progress.task_id))
            except Unreachable:
                continue
            except Declined as declined:
                if (status := declined.reply.status) not in (429, 502, 503, 504):
                    raise self._peer.reply_lost(f"would not say how its task stands ({status})") from None

    async def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()
