"""Handles the end of an agent's stream: an error event, or a last event with no blank line after it."""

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
    async for chunk in stream:
        if events := splitter.feed(chunk):
            yield events
    rest = splitter.unfinished
    if any(line.strip() and not line.startswith(b":") for line in rest.split(b"\n")):
        if not any(_is_complete(event.data.strip()) for event in parse_events(rest)):
            raise ReplyLost("it ended in the middle of an event")
        yield rest.rstrip(b"\n") + b"\n\n"


def with_agent_errors(events: bytes) -> bytes:
    """Rewrites an agent's error event as an `agent_error` if it could be taken for the mesh's own."""
    if ERROR_EVENT not in events:
        return events
    given = parse_events(events)
    checked = [_as_agent_error(event) if event.name == ERROR_EVENT else event for event in given]
    return events if checked == given else b"".join(event.encode() for event in checked)


def _is_complete(data: bytes) -> bool:
    """Whether the data is known to be whole. Plain text or a number may have been cut off."""
    try:
        msgspec.json.decode(data, type=Raw)
    except (ValueError, RecursionError):
        return data == b"[DONE]"
    return data.endswith((b"}", b"]", b'"'))


def _as_agent_error(event: Event) -> Event:
    try:
        fields = _read_fields(event.data)
        outcome = msgspec.json.decode(fields["outcome"])
    except (ValueError, KeyError, RecursionError):
        return event
    with contextlib.suppress(ValueError):
        problem = msgspec.json.decode(event.data, type=_AgentProblem)
        error = AgentError(
            problem.detail, outcome=problem.outcome, status=problem.status, reply=problem.reply
        )
        return Event.from_error(error.once_started())
    if outcome == "not_started":
        fields["outcome"] = Raw(b'"finished"')
    return Event.from_error(stream_failure(fields))
