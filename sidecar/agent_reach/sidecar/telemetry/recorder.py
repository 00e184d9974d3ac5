"""Gathers both pipelines' call records, and hands them to the sinks in batches."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from agent_reach._servers.model.record import CallRecord
from agent_reach.errors import Outcome, ReachError
from agent_reach.sidecar.link.messages import Reply

log = logging.getLogger(__name__)

Sink = Callable[[list[CallRecord]], None]

_FLUSH_SECONDS = 0.25
_MAX_BATCH = 128  # a larger batch shows in the p99 of the calls that wait for it
_CANCELLED = 499


class Recorder:
    def __init__(self) -> None:
        self.sinks: list[Sink] = []
        self._records: list[CallRecord] = []
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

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

    def add(self, record: CallRecord) -> None:
        self._records.append(record)
        if not self._timer:
            self._timer = self._loop.call_later(_FLUSH_SECONDS, self.flush)
        elif len(self._records) == _MAX_BATCH:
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
