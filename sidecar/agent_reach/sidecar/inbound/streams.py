"""Relays an agent's streamed reply to the caller."""

from __future__ import annotations

import asyncio
import time

from msgspec.structs import replace

from agent_reach.errors import AgentError, InvalidResponse, OutcomeUnknown, ReachError
from agent_reach.http.client import ReplyLost
from agent_reach.http.events import ERROR_EVENT, parse_events
from agent_reach.http.message import Stream
from agent_reach.sidecar.context.deadline import timed_out
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.inbound.redaction import redact_stream
from agent_reach.sidecar.inbound.replies import read_reply
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.stream_endings import whole_events, with_agent_errors
from agent_reach.sidecar.payload.usage import usage_in_json


async def relay_stream(inbound: InboundCall, head: Reply) -> Reply:
    """Passes each event on as it comes. Returns the reply that ends the stream."""
    call, name = inbound.call, inbound.capability.agent.name
    stream: Stream = head.stream
    inbound.deadline = inbound.arrived + call.stream_left
    ending = Reply()
    try:
        async with asyncio.timeout(inbound.deadline - time.monotonic()):
            if not head.ok:
                head.body = with_agent_errors(redact_stream(inbound, await anext(stream, b"")))
                head.stream = None
                read_reply(inbound, head)
                return head
            signed = inbound.signatures.sign(call, head.conversation)
            inbound.execution.begin_stream(replace(head, stream=True, conversation=signed))
            async for events in whole_events(stream):
                if b'"usage"' in events and not (head.input_tokens or head.output_tokens):
                    # Usage in a stream is a running total, so the last one counts.
                    for usage in filter(None, (usage_in_json(event.data) for event in parse_events(events))):
                        ending.input_tokens, ending.output_tokens = usage
                if ERROR_EVENT in events and any(one.name == ERROR_EVENT for one in parse_events(events)):
                    ending.status = AgentError.status
                await inbound.execution.relay(with_agent_errors(redact_stream(inbound, events)))
    except TimeoutError:
        limit = "chain_total" if call.limit == "process" else call.limit
        return ending.replaced_by(timed_out(name, limit, call.stream_left, "unknown"))
    except ReplyLost as error:
        return ending.replaced_by(OutcomeUnknown(f"The stream of `{name}` was cut short: {error}."))
    except ReachError as error:
        return ending.replaced_by(
            InvalidResponse(f"The stream of `{name}` was dropped. {error.detail}", outcome="unknown")
        )
    finally:
        await stream.aclose()
    # An adapter keeps these up to date in the head as its stream goes on.
    ending.conversation = inbound.signatures.sign(call, head.conversation)
    ending.input_required = head.input_required
    return ending
