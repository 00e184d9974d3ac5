"""Reads what an agent answered, in its own sidecar, before any of it leaves."""

from __future__ import annotations

import asyncio
import time

import msgspec

from agent_reach.errors import AgentError, InvalidResponse, OutcomeUnknown, ReachError
from agent_reach.http.client import ReplyLost
from agent_reach.http.events import ERROR_EVENT, parse_events
from agent_reach.http.message import JSON, Stream
from agent_reach.sidecar.base.worker_pool import parse_with, walk_with
from agent_reach.sidecar.context.deadline import timed_out
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.hosting.hosted import HostedCapability
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.redact import redact_body, redact_events
from agent_reach.sidecar.payload.schemas import Mismatch, Validator, find_mismatch
from agent_reach.sidecar.payload.stream_endings import whole_events, with_true_errors
from agent_reach.sidecar.payload.usage import usage_in_json
from agent_reach.sidecar.telemetry.call_log import log_raw_reply

_MESH_PROBLEM = b'"urn:agent-reach:error:'


async def read_reply(visit: InboundCall, reply: Reply) -> Reply:
    offer = visit.offer
    _count_usage(reply, reply.body)
    if reply.conversation:
        reply.conversation = visit.signatures.sign(visit.call, reply.conversation)
    if not reply.ok:
        assign_blame(visit, reply)
    elif offer.output and not (visit.call.untouched or reply.input_required):
        try:
            mismatch = await _parse(reply, offer.output, offer)
        except ReachError as error:
            return reply.replaced_by(error.once_started())
        if mismatch:
            detail = (
                f"`{offer.agent.name}` did the work, but its reply does not match its schema: {mismatch}."
            )
            # Redaction cannot find fields in text.
            raw = "" if offer.result_redactions else reply.body[:1_000_000].decode(errors="replace")
            log_raw_reply(offer.agent.name, visit.call, raw)
            return reply.replaced_by(InvalidResponse(detail, field=mismatch.field, raw=raw))
        reply.content_type = JSON
    return await redacted(offer, reply) if offer.result_redactions else reply


async def _parse(reply: Reply, output: Validator, offer: HostedCapability) -> Mismatch | None:
    """Leaves the result as the body, unless there is a mismatch."""
    if reply.body.startswith((b"{", b"[")) and not await parse_with(find_mismatch, reply.body, output):
        return None
    from agent_reach.sidecar.payload.parser.result import result_in

    json, mismatch = await walk_with(result_in, reply.body, reply.content_type, output, offer.policy.parser)
    _count_usage(reply, json)
    if not mismatch:
        reply.body = json
    return mismatch


def _count_usage(reply: Reply, json: bytes) -> None:
    if not (reply.input_tokens or reply.output_tokens) and (usage := usage_in_json(json)):
        reply.input_tokens, reply.output_tokens = usage


async def redacted(offer: HostedCapability, reply: Reply) -> Reply:
    try:
        reply.body, reply.content_type = await parse_with(
            redact_body, reply.body, reply.content_type, offer.result_redactions
        )
    except ReachError as error:
        return reply.replaced_by(
            InvalidResponse(f"The reply of `{offer.agent.name}` was dropped. {error.detail}")
        )
    return reply


async def relay_stream(visit: InboundCall, head: Reply) -> Reply:
    """Passes each event on as it comes. Returns the reply that ends the stream."""
    call, offer = visit.call, visit.offer
    stream: Stream = head.stream
    visit.deadline = visit.arrived + call.stream_left
    ending = Reply()
    try:
        async with asyncio.timeout(visit.deadline - time.monotonic()):
            if not head.ok:
                head.body, head.stream = _fit_to_leave(await anext(stream, b""), offer), None
                return await read_reply(visit, head)
            signed = visit.signatures.sign(call, head.conversation)
            visit.execution.begin_stream(msgspec.structs.replace(head, stream=True, conversation=signed))
            async for events in whole_events(stream):
                if b'"usage"' in events and not (head.input_tokens or head.output_tokens):
                    # Usage in a stream is a running total, so the last one counts.
                    for usage in filter(None, (usage_in_json(event.data) for event in parse_events(events))):
                        ending.input_tokens, ending.output_tokens = usage
                if ERROR_EVENT in events and any(one.name == ERROR_EVENT for one in parse_events(events)):
                    ending.status = AgentError.status
                await visit.execution.relay(_fit_to_leave(events, offer))
    except TimeoutError:
        limit = "chain_total" if call.limit == "process" else call.limit
        return ending.replaced_by(timed_out(offer.agent.name, limit, call.stream_left, "unknown"))
    except ReplyLost as error:
        return ending.replaced_by(
            OutcomeUnknown(f"The stream of `{offer.agent.name}` was cut short: {error}.")
        )
    except ReachError as error:
        return ending.replaced_by(
            InvalidResponse(
                f"The stream of `{offer.agent.name}` was dropped. {error.detail}", outcome="unknown"
            ),
        )
    finally:
        await stream.aclose()
    # An adapter keeps these up to date in the head as its stream goes on.
    ending.conversation, ending.input_required = (
        visit.signatures.sign(call, head.conversation),
        head.input_required,
    )
    return ending


def _fit_to_leave(events: bytes, offer: HostedCapability) -> bytes:
    paths = offer.result_redactions
    return with_true_errors(redact_events(events, paths) if paths else events)


def assign_blame(visit: InboundCall, reply: Reply) -> None:
    """A failure from a deeper hop was retried there. Retrying it here too would multiply the attempts."""
    if visit.nested_call_failed or (not reply.code and _MESH_PROBLEM in reply.body[:4096]):
        reply.final, reply.faulty = True, False
    if reply.outcome == "not_started" and (reply.final or visit.called_on):
        reply.outcome = "finished"  # whatever it says, it got far enough to call on
