"""Reads an agent's reply: its token usage, its fit to the output schema, and who is to blame."""

from __future__ import annotations

from agent_reach.errors import InvalidResponse, ReachError
from agent_reach.http.message import JSON
from agent_reach.sidecar.base.worker_pool import parse_with, walk_with
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.payload.schemas import Validator, find_mismatch
from agent_reach.sidecar.payload.usage import usage_in_json
from agent_reach.sidecar.telemetry.call_log import log_raw_reply

_MESH_PROBLEM = b'"urn:agent-reach:error:'


def read_reply(inbound: InboundCall, reply: Reply) -> None:
    """Counts its tokens, signs its conversation, and decides whose fault a failure is."""
    _count_usage(reply, reply.body)
    if reply.conversation:
        reply.conversation = inbound.signatures.sign(inbound.call, reply.conversation)
    if not reply.ok:
        assign_blame(inbound, reply)


async def check_output(inbound: InboundCall, reply: Reply, output: Validator) -> Reply:
    """Makes the body JSON that matches the output schema, parsing it out of text if need be."""
    capability, body = inbound.capability, reply.body
    try:
        looks_like_json = body.startswith((b"{", b"["))
        mismatch = await parse_with(find_mismatch, body, output) if looks_like_json else None
        if mismatch or not looks_like_json:
            from agent_reach.sidecar.payload.parser.result import result_in

            body, mismatch = await walk_with(
                result_in, body, reply.content_type, output, capability.policy.parser
            )
            _count_usage(reply, body)
    except ReachError as error:
        return reply.replaced_by(error.once_started())
    if mismatch:
        name = capability.agent.name
        detail = f"`{name}` did the work, but its reply does not match its schema: {mismatch}."
        # Redaction cannot find fields in text.
        raw = "" if capability.result_redactions else reply.body[:1_000_000].decode(errors="replace")
        log_raw_reply(name, inbound.call, raw)
        return reply.replaced_by(InvalidResponse(detail, field=mismatch.field, raw=raw))
    reply.body, reply.content_type = body, JSON
    return reply


def _count_usage(reply: Reply, json: bytes) -> None:
    if not (reply.input_tokens or reply.output_tokens) and (usage := usage_in_json(json)):
        reply.input_tokens, reply.output_tokens = usage


def assign_blame(inbound: InboundCall, reply: Reply) -> None:
    """A failure from a deeper hop was retried there. Retrying it here too would multiply the attempts."""
    if inbound.nested_call_failed or (not reply.code and _MESH_PROBLEM in reply.body[:4096]):
        reply.final, reply.faulty = True, False
    if reply.outcome == "not_started" and (reply.final or inbound.made_nested_call):
        reply.outcome = "finished"  # whatever it says, it got far enough to make a nested call
