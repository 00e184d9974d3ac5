"""Server-sent events."""

from __future__ import annotations

import re
from typing import NamedTuple

import msgspec

from agent_reach.errors import AgentError, ReachError
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.model.text import without_bom

KEEP_ALIVE = b": keep-alive\n\n"
# Names an event that reports the stream's tokens, and is not one of its values.
USAGE_EVENT = b"reach-usage"
ERROR_EVENT = b"error"

_LINE_END = re.compile(rb"\r\n?")


class Event(NamedTuple):
    data: bytes
    name: bytes = b""

    def encode(self) -> bytes:
        name = b"event: %b\n" % self.name if self.name else b""
        return b"%bdata: %b\n\n" % (name, _LINE_END.sub(b"\n", self.data).replace(b"\n", b"\ndata: "))

    @classmethod
    def from_error(cls, error: ReachError) -> Event:
        return cls(msgspec.json.encode(error.to_problem()), ERROR_EVENT)

    def value(self) -> object:
        """The data's JSON, or else its text. An error event is raised: as its problem, or as the agent's."""
        try:
            value = msgspec.json.decode(self.data)
        except (ValueError, RecursionError):
            value = self.data.decode(errors="replace")
        if self.name != ERROR_EVENT:
            return value
        if isinstance(value, dict) and {"code", "detail", "outcome"} <= value.keys():
            raise ReachError.from_problem(value).once_started()
        raise stream_failure(value)


def stream_failure(reply: object) -> AgentError:
    return AgentError("The agent's stream ended in an error; `reply` has what it said.", reply=reply)


class EventSplitter:
    """Cuts a stream's bytes at event boundaries, wherever the network cut them."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> bytes:
        """The events that `chunk` completes, with line ends made LF; empty if there are none yet."""
        starts_mid_line_end = self._after_return and chunk.startswith(b"\n")
        if chunk:
            self._after_return = chunk.endswith(b"\r")
        if starts_mid_line_end:
            chunk = chunk[1:]
        searched = max(len(self._pending) - 1, 0)
        self._pending += _LINE_END.sub(b"\n", chunk) if b"\r" in chunk else chunk
        boundary = self._pending.rfind(b"\n\n", searched)
        if boundary < 0:
            if len(self._pending) > MAX_BODY:
                raise body_too_large()
            return b""
        whole = bytes(self._pending[: boundary + 2])
        del self._pending[: boundary + 2]
        return whole

    @property
    def unfinished(self) -> bytes:
        """What has come since the last whole event."""
        return bytes(self._pending)


def parse_events(whole: bytes) -> list[Event]:
    """The events in what `EventSplitter.feed` returned. Comments and events with no data are dropped."""
    events = []
    for block in without_bom(whole).split(b"\n\n"):
        name, data = b"", []
        for line in block.split(b"\n"):
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.removeprefix(b" ")
        if data:
            events.append(Event(b"\n".join(data), name))
    return events
