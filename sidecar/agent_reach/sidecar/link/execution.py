"""One call as its target's sidecar runs it. It can outlive the link that it came on."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field

from agent_reach.errors import InvalidResponse, OutcomeUnknown, Unavailable
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.sidecar.link.messages import STREAM_WINDOW, Data, Delegating, Reply, Send

# A reply can grow as it is parsed, redacted or translated. One too large for a batch would break the link.
_MAX_REPLY = MAX_BODY + 2 * STREAM_WINDOW


@dataclass(slots=True, eq=False)
class Execution:
    _send: Send | None  # None while it has no link
    _call_id: int
    task: asyncio.Task[None] = field(init=False)
    reply: Reply | None = None
    sent: bool = False  # the agent may have the request
    outlives_caller: bool = False  # set once unsafe work is sent
    expired: bool = False
    _caller_waits: bool = True
    _window: int | None = None
    _credited: asyncio.Future[None] | None = None

    @property
    def streaming(self) -> bool:
        return self._window is not None

    def finish(self, reply: Reply) -> None:
        if len(reply.body) > _MAX_REPLY:
            dropped = InvalidResponse(f"The reply was dropped once converted. {body_too_large().detail}")
            reply = reply.replaced_by(dropped)
        self.reply = reply
        if self._send:
            self._send(self._call_id, reply, len(reply.body))

    def notify(self, message: Delegating) -> None:
        if self._send and self.reply is None:
            self._send(self._call_id, message, 0)

    def begin_stream(self, head: Reply) -> None:
        """From here on the call ends when its caller leaves, since nobody could be given the events."""
        self.outlives_caller, self._window = False, STREAM_WINDOW
        if self._send is None or not self._caller_waits:
            self.cancel()
            raise asyncio.CancelledError
        self._send(self._call_id, head, 0)

    async def relay(self, events: bytes) -> None:
        """Sends events, then waits while the caller is a window behind."""
        assert self._window is not None
        if len(events) > _MAX_REPLY:
            raise body_too_large()
        if self._send:
            self._send(self._call_id, Data(events), len(events))
        self._window -= len(events)
        while self._window <= 0:
            self._credited = asyncio.get_running_loop().create_future()
            await self._credited

    def credit(self, size: int) -> None:
        if self._window is not None:
            self._window += size
            if self._credited and not self._credited.done():
                self._credited.set_result(None)

    def expire(self) -> None:
        self.expired = True
        self.task.cancel()

    def cancel(self) -> None:
        """The caller gave up. It still gets a reply, which tells it that the work has ended."""
        self._caller_waits = False
        if self.reply is None and not self.outlives_caller:
            self.task.cancel()
            ending = (
                OutcomeUnknown("The call was cancelled after it reached the agent.")
                if self.sent
                else Unavailable("The link to the agent's sidecar broke before the call started. Try again.")
            )
            self.finish(Reply.of(ending))

    def detach(self) -> None:
        """Called when the link breaks."""
        self._send = None
        self.cancel()

    def reattach(self, send: Send, call_id: int) -> None:
        """Gives the result, now or when it comes, to a caller that came back on another link."""
        self._send, self._call_id, self._caller_waits = send, call_id, True
        if self.streaming:
            self.reply = Reply.of(
                OutcomeUnknown("The link to the agent's sidecar broke as its stream began.")
            )
        if self.reply:
            self.finish(self.reply)
