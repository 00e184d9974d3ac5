"""Fills in the call record of an inbound call."""

import time

from agent_reach._servers.model.record import CallRecord
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.telemetry.recorder import code_of


def record_of(inbound: InboundCall, reply: Reply) -> CallRecord:
    call, agent = inbound.call, inbound.capability.agent
    seconds = time.monotonic() - inbound.arrived
    return CallRecord(
        "inbound",
        time.time() - seconds,
        seconds,
        call.trace_id,
        call.caller_namespace,
        call.caller,
        agent.namespace,
        agent.name,
        call.capability,
        code_of(reply),
        reply.status,
        reply.outcome,
        reply.input_tokens,
        reply.output_tokens,
        bool(reply.replayed),
        agent.agent_id,
        call.message_id,
        call.parent_id,
        call.lifecycle_id,
        call.score,
        inbound.queue_seconds,
        None,
        None,
        call.trace_flags,
        call.attempt_id,
    )
