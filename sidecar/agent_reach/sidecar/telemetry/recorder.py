"""Makes a record of each half of a call, and hands the records on in batches."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent_reach._servers.model.record import CallRecord
from agent_reach.errors import Outcome, ReachError
from agent_reach.sidecar.link.messages import Reply

if TYPE_CHECKING:
    from agent_reach.sidecar.context.inbound_call import InboundCall
    from agent_reach.sidecar.outbound.outgoing import Outgoing

log = logging.getLogger(__name__)

Sink = Callable[[list[CallRecord]], None]

_FLUSH_SECONDS = 0.25
_FLUSH_AT = 128  # a larger batch shows in the p99 of the calls that wait for it
_CANCELLED = 499


class Recorder:
    def __init__(self) -> None:
        self.sinks: list[Sink] = []
        self._records: list[CallRecord] = []
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def outbound(self, outgoing: Outgoing, reply: Reply) -> None:
        origin, target, delivery = outgoing.origin, outgoing.target, outgoing.delivery
        seconds = time.monotonic() - outgoing.began
        record = CallRecord(
            "outbound",
            time.time() - seconds,
            seconds,
            origin.trace_id,
            origin.namespace,
            origin.name,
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
        record.routed, record.parent_span = outgoing.routed, origin.parent_span
        record.trace_flags = origin.trace_flags
        if (account := outgoing.account) and not origin.parent:
            record.chain_calls, record.chain_tokens = account.calls, account.tokens
        if delivery:
            call = delivery.call
            record.task_id, record.parent_task_id, record.lifecycle_id = (
                call.message_id,
                call.parent_id,
                call.lifecycle_id,
            )
            record.score, record.failed_attempts = call.score, delivery.failed_attempts
            record.instance = delivery.instance.agent.agent_id if call.instance else ""
            if delivery.sent_at:
                record.sent, record.attempt_id = delivery.sent_at - outgoing.began, call.attempt_id
                record.last_attempt = delivery.last_attempt
        elif origin.parent:
            record.parent_task_id, record.lifecycle_id = (
                origin.parent.call.message_id,
                origin.parent.call.lifecycle_id,
            )
        self._add(record)

    def inbound(self, visit: InboundCall, reply: Reply) -> None:
        call, agent = visit.call, visit.capability.agent
        seconds = time.monotonic() - visit.arrived
        self._add(
            CallRecord(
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
                visit.queue_seconds,
                None,
                None,
                call.trace_flags,
                call.attempt_id,
            )
        )

    def flush(self) -> None:
        """Whoever reads a sink calls this first, to see every call that has ended."""
        if self._timer:
            self._timer.cancel()
        records, self._records, self._timer = self._records, [], None
        for sink in self.sinks if records else ():
            try:
                sink(records)
            except Exception:
                log.exception("Telemetry failed; calls are not affected")

    def _add(self, record: CallRecord) -> None:
        self._records.append(record)
        if not self._timer:
            self._timer = self._loop.call_later(_FLUSH_SECONDS, self.flush)
        elif len(self._records) == _FLUSH_AT:
            self._loop.call_soon(self.flush)


def code_of(reply: Reply) -> str:
    return reply.code or ("ok" if 200 <= reply.status < 300 else "agent_error")


def reply_for(error: BaseException, *, may_have_run: bool) -> Reply:
    """How a call ended that has no reply."""
    if isinstance(error, ReachError):
        return Reply(error.status, outcome=error.outcome, code=error.code)
    outcome: Outcome = "unknown" if may_have_run else "not_started"
    if isinstance(error, asyncio.CancelledError):
        return Reply(_CANCELLED, outcome=outcome, code="cancelled")
    return Reply(500, outcome=outcome, code="internal")
