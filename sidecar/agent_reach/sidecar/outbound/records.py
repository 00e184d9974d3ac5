"""Fills in the call record of an outbound call."""

from __future__ import annotations

import time
from collections.abc import Awaitable

from agent_reach._servers.model.record import CallRecord
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.outbound.call import OutboundCall
from agent_reach.sidecar.outbound.result import Result
from agent_reach.sidecar.telemetry.recorder import Recorder, code_of, reply_for


async def recorded(recorder: Recorder, call: OutboundCall, sending: Awaitable[Result]) -> Result:
    """Runs a task or a branch of a broadcast to its end, and records it."""
    try:
        result = await sending
    except BaseException as error:
        record_error(recorder, call, error)
        raise
    record_reply(recorder, call, result.reply)
    return await result.collected()


def record_error(recorder: Recorder, call: OutboundCall, error: BaseException) -> None:
    sent = bool(call.delivery and call.delivery.call.instance)
    record_reply(recorder, call, reply_for(error, may_have_run=sent))


def record_reply(recorder: Recorder, call: OutboundCall, reply: Reply) -> None:
    """A stream is recorded when it ends."""
    if reply.stream:
        _record_at_end(recorder, call, reply)
        return
    if call.branched:
        return
    caller, target, delivery = call.caller, call.target, call.delivery
    seconds = time.monotonic() - call.began
    record = CallRecord(
        "outbound",
        time.time() - seconds,
        seconds,
        caller.trace_id,
        caller.namespace,
        caller.name,
        target.namespace if target else "",
        target.agent if target else "",
        target.capability if target else "",
        code_of(reply),
        reply.status,
        reply.outcome,
        reply.input_tokens,
        reply.output_tokens,
        bool(reply.replayed),
    )
    record.routed, record.parent_span = call.routed, caller.parent_span
    record.trace_flags = caller.trace_flags
    if (account := call.account) and not caller.parent:
        record.chain_calls, record.chain_tokens = account.calls, account.tokens
    if delivery:
        message = delivery.call
        record.task_id, record.parent_task_id = message.message_id, message.parent_id
        record.lifecycle_id = message.lifecycle_id
        record.score, record.failed_attempts = message.score, delivery.failed_attempts
        record.instance = delivery.instance.agent.agent_id if message.instance else ""
        if delivery.sent_at:
            record.sent, record.attempt_id = delivery.sent_at - call.began, message.attempt_id
            record.last_attempt = delivery.last_attempt
    elif caller.parent:
        parent = caller.parent.call
        record.parent_task_id, record.lifecycle_id = parent.message_id, parent.lifecycle_id
    recorder.add(record)


def _record_at_end(recorder: Recorder, call: OutboundCall, head: Reply) -> None:
    head.stream.ending.add_done_callback(lambda ending: record_reply(recorder, call, ending.result()))
