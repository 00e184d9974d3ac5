"""The end of a link that makes calls."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from agent_reach.errors import OutcomeUnknown
from agent_reach.http.chunks import Chunks
from agent_reach.http.events import KEEP_ALIVE
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.link.messages import (
    STREAM_WINDOW,
    Ack,
    Cancel,
    Credit,
    Data,
    Delegating,
    GoAway,
    Loads,
    Message,
    Ping,
    QueryStatus,
    Reply,
    Send,
    ToClient,
    Welcome,
)

_ACK_AFTER_CALLS = 64
_ACK_AFTER_BYTES = 256 * 1024


class LinkLost(Exception):
    """The link broke after the request was sent. `query` asks the same process what became of it."""

    def __init__(self, query: QueryStatus) -> None:
        self.query = query


class TimedOutDelegating(TimeoutError):
    """Time ran out while the agent was waiting on another."""


class ReplyStream(Chunks):
    """The events of a streamed reply."""

    def __init__(self, link: ClientEnd, call_id: int) -> None:
        super().__init__(on_taken=self._credit, on_abandoned=self._cancel)
        self.ending: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._link, self._call_id = link, call_id
        self._uncredited = 0

    def end(self, ending: Reply) -> None:
        self.ending.set_result(ending)
        self.finish(ending.error() if ending.body else None)

    def _credit(self, size: int) -> None:
        self._uncredited += size
        if self._uncredited >= STREAM_WINDOW // 4:
            self._link.send(self._call_id, Credit(self._uncredited), 0)
            self._uncredited = 0

    def _cancel(self) -> None:
        self._link.cancel(self._call_id)


class ClientEnd:
    def __init__(self, send: Send, timers: Timers, on_loads: Callable[[dict[str, float]], None]) -> None:
        self.send = send
        self.usable = True
        self.last_id = 0
        self._loop = asyncio.get_running_loop()
        self.welcomed: asyncio.Future[bool] = self._loop.create_future()
        self._timers, self._on_loads = timers, on_loads
        self._link_id = new_id()
        self._waiting: dict[int, asyncio.Future[Reply]] = {}
        self._streams: dict[int, ReplyStream] = {}
        self._delegating: set[int] = set()
        self._abandoned: dict[int, Callable[[Reply], None]] = {}
        self._received: list[int] = []
        self._received_size = 0

    @property
    def pending(self) -> int:
        return len(self._waiting) + len(self._streams) + len(self._abandoned)

    async def request(
        self, message: Message, size: int, deadline: float, late: Callable[[Reply], None] | None = None
    ) -> Reply:
        """Raises `LinkLost`, or TimeoutError at `deadline`. The link must be `usable`.

        If this times out or is cancelled, `late` gets the reply once the work has really ended.
        """
        self.last_id = call_id = self.last_id + 1
        reply: asyncio.Future[Reply] = self._loop.create_future()
        self._waiting[call_id] = reply
        self._timers.add(deadline, reply, _expire)
        self.send(call_id, message, size)
        try:
            return await reply
        except (TimeoutError, asyncio.CancelledError) as error:
            if late and (call_id in self._waiting or call_id in self._streams):
                self._abandoned[call_id] = late
            self.cancel(call_id)
            if call_id in self._delegating and isinstance(error, TimeoutError):
                raise TimedOutDelegating from None
            raise
        finally:
            self._delegating.discard(call_id)
            self._timers.cancel(reply)
            del reply  # its error refers to this frame, and that cycle would keep the payload

    def cancel(self, call_id: int) -> None:
        self._waiting.pop(call_id, None)
        if stream := self._streams.pop(call_id, None):
            stream.end(Reply(499, outcome="unknown", code="cancelled"))
        self.send(call_id, Cancel(), 0)

    def receive(self, call_id: int, message: ToClient) -> None:
        if isinstance(message, Reply):
            self._on_reply(call_id, message)
        elif isinstance(message, Data):
            if stream := self._streams.get(call_id):
                stream.feed(message.events)
        elif isinstance(message, Delegating):
            if call_id in self._waiting:
                (self._delegating.add if message.waiting else self._delegating.discard)(call_id)
        elif isinstance(message, Loads):
            self._on_loads(message.loads)
        elif isinstance(message, Welcome):
            self._link_id = message.link_id
            if not self.welcomed.done():
                self.welcomed.set_result(True)
        elif isinstance(message, GoAway):
            self.usable = False

    def lost(self) -> None:
        self.usable = False
        self._abandoned.clear()
        if not self.welcomed.done():
            self.welcomed.set_result(False)
        while self._waiting:
            call_id, reply = self._waiting.popitem()
            if not reply.done():
                reply.set_exception(LinkLost(QueryStatus(self._link_id, call_id)))
        while self._streams:
            cut = OutcomeUnknown("The link to the agent's sidecar broke in the middle of the stream.")
            self._streams.popitem()[1].end(Reply.of(cut))

    def keep_streams_alive(self) -> None:
        """Shows both the readers and the other end that a quiet stream is still wanted."""
        if self._streams:
            self.send(0, Ping(), 0)
        # `Data` holds whole events, so a comment can go between any two.
        for stream in self._streams.values():
            if not stream.buffered:
                stream.feed(KEEP_ALIVE)

    def acknowledge(self) -> None:
        """Lets the other end drop the replies that have arrived."""
        if self._received:
            received, self._received, self._received_size = self._received, [], 0
            self.send(0, Ack(received), 0)

    def _on_reply(self, call_id: int, reply: Reply) -> None:
        waiter = self._waiting.get(call_id)
        if waiter and not waiter.done():
            del self._waiting[call_id]
            if reply.stream:
                reply.stream = self._streams[call_id] = ReplyStream(self, call_id)
            waiter.set_result(reply)
        elif stream := self._streams.pop(call_id, None):
            stream.end(reply)
        elif waiter:
            # Its task has timed out or been cancelled, but has not run yet to register `late`.
            self._loop.call_soon(self._on_reply, call_id, reply)
            return
        elif not reply.stream and (late := self._abandoned.pop(call_id, None)):
            late(reply)
        if not reply.stream:
            self._received.append(call_id)
            self._received_size += len(reply.body)
            if len(self._received) >= _ACK_AFTER_CALLS or self._received_size >= _ACK_AFTER_BYTES:
                self.acknowledge()


def _expire(reply: asyncio.Future[Reply]) -> None:
    if not reply.done():
        reply.set_exception(TimeoutError())
