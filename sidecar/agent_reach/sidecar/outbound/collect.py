"""Gathers a stream for a caller that asked for none."""

from __future__ import annotations

import msgspec

from agent_reach.errors import InvalidResponse
from agent_reach.http.events import USAGE_EVENT, parse_events
from agent_reach.http.message import JSON
from agent_reach.model.limits import MAX_BODY
from agent_reach.sidecar.link.messages import Reply


async def collected(head: Reply) -> Reply:
    """A stream as one reply whose result is the list of its events."""
    values, size = [], 0
    try:
        async for events in head.stream:
            size += len(events)
            if size > MAX_BODY:
                raise InvalidResponse(
                    f"The agent's stream is over the limit of {MAX_BODY >> 20} MiB for one reply. "
                    "Ask for a stream, with Accept: text/event-stream.",
                    outcome="unknown",
                )
            for event in parse_events(events):
                value = event.value()  # raises the error that an event carries
                if event.name != USAGE_EVENT:
                    values.append(value if isinstance(value, str) else msgspec.Raw(event.data))
    finally:
        await head.stream.aclose()
    ending: Reply = head.stream.ending.result()
    tokens = head if head.input_tokens or head.output_tokens else ending
    return Reply(
        200,
        JSON,
        msgspec.json.encode(values),
        input_tokens=tokens.input_tokens,
        output_tokens=tokens.output_tokens,
        conversation=ending.conversation or head.conversation,
        input_required=ending.input_required or head.input_required,
    )
