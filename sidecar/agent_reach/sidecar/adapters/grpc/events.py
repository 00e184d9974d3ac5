"""A server stream, as server-sent events."""

from __future__ import annotations

import grpc
import msgspec

from agent_reach.errors import AgentError
from agent_reach.http.events import USAGE_EVENT, Event
from agent_reach.http.message import Stream
from agent_reach.sidecar.adapters.grpc.methods import Method
from agent_reach.sidecar.adapters.grpc.statuses import failure_reply, status_text


class EventStream(Stream):
    """Reads a message only when asked for an event, so gRPC's flow control holds the agent back."""

    def __init__(self, call: grpc.aio.UnaryStreamCall[bytes, bytes], method: Method) -> None:
        self._call, self._method = call, method
        self._first: object = None
        self._failed = False

    async def begin(self) -> EventStream:
        """Waits for the first message, so that a refusal is an ordinary reply with a status."""
        try:
            self._first = await self._call.read()
        except BaseException:
            self._call.cancel()
            raise
        return self

    async def __anext__(self) -> bytes:
        if self._failed:
            raise StopAsyncIteration
        wire, self._first = self._first, None
        try:
            wire = await self._call.read() if wire is None else wire
        except grpc.aio.AioRpcError as error:
            self._failed, failure = True, failure_reply(error)
            return Event.from_error(
                AgentError(
                    f"The agent ended its stream with {status_text(error)}",
                    status=failure.status,
                    outcome=failure.outcome,
                    reply=msgspec.Raw(failure.body),
                )
            ).encode()
        if not isinstance(wire, bytes):
            raise StopAsyncIteration
        reply = await self._method.reply(wire)
        events = Event(reply.body).encode() if reply.body else b""
        if reply.input_tokens or reply.output_tokens:
            usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
            events += Event(msgspec.json.encode({"usage": usage}), USAGE_EVENT).encode()
        return events

    async def aclose(self) -> None:
        self._call.cancel()
