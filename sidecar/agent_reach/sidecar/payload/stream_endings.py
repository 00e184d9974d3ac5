"""How an agent's stream ends: in its own error event, or with no blank line after the last event."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw

from agent_reach.errors import AgentError, Outcome
from agent_reach.http.client import ReplyLost
from agent_reach.http.events import ERROR_EVENT, Event, EventSplitter, parse_events, stream_failure
from agent_reach.http.message import Stream

_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class _AgentProblem(msgspec.Struct):
    """What the SDK and the adapters end a failed stream with."""

    code: Literal["agent_error"]
    detail: str
    outcome: Outcome
    status: Annotated[int, Meta(ge=400, lt=600)]
    reply: Raw


async def whole_events(stream: Stream) -> AsyncIterator[bytes]:
    """Raises `ReplyLost` if the stream ends in the middle of an event."""
    splitter = EventSplitter()
    async for piece in stream:
        if events := splitter.feed(piece):
            yield events
    rest = splitter.unfinished
    if any(line.strip() and not line.startswith(b":") for line in rest.split(b"\n")):
        if not any(_is_closed(event.data.strip()) for event in parse_events(rest)):
            raise ReplyLost("it ended in the middle of an event")
        yield rest.rstrip(b"\n") + b"\n\n"


def with_true_errors(events: bytes) -> bytes:
    """An agent's error event passes as it is, unless it could be taken for the mesh's own word."""
    if ERROR_EVENT not in events:
        return events
    given = parse_events(events)
    checked = [_as_the_agents(event) if event.name == ERROR_EVENT else event for event in given]
    return events if checked == given else b"".join(event.encode() for event in checked)


def _is_closed(data: bytes) -> bool:
    """Text or a number might have gone on."""
    try:
        msgspec.json.decode(data, type=Raw)
    except (ValueError, RecursionError):
        return data == b"[DONE]"
    return data.endswith((b"}", b"]", b'"'))


def _as_the_agents(event: Event) -> Event:
    try:
        fields = _read_fields(event.data)
        outcome = msgspec.json.decode(fields["outcome"])
    except (ValueError, KeyError, RecursionError):
        return event
    with contextlib.suppress(ValueError):
        said = msgspec.json.decode(event.data, type=_AgentProblem)
        error = AgentError(said.detail, outcome=said.outcome, status=said.status, reply=said.reply)
        return Event.from_error(error.once_started())
    if outcome == "not_started":
        fields["outcome"] = Raw(b'"finished"')
    return Event.from_error(stream_failure(fields))
