"""Removes the fields that the policy names from a result, before it leaves the agent's sidecar."""

from __future__ import annotations

from agent_reach.errors import InvalidResponse, ReachError
from agent_reach.sidecar.base.worker_pool import parse_with
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.redact import redact_body, redact_events


async def redact_reply(inbound: InboundCall, reply: Reply) -> Reply:
    """A reply that cannot be searched is dropped. The mesh's errors and a stream's ending hold no result."""
    if reply.code or inbound.execution.streaming:
        return reply
    capability = inbound.capability
    try:
        reply.body, reply.content_type = await parse_with(
            redact_body, reply.body, reply.content_type, capability.result_redactions
        )
    except ReachError as error:
        detail = f"The reply of `{capability.agent.name}` was dropped. {error.detail}"
        return reply.replaced_by(InvalidResponse(detail))
    return reply


def redact_stream(inbound: InboundCall, events: bytes) -> bytes:
    """A stream's events leave as they come, so they cannot wait for `redact_reply`."""
    paths = inbound.capability.result_redactions
    return redact_events(events, paths) if paths else events
