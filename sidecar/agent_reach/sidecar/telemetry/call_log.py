"""Logs the stages of each call once it has ended, each with the time at which it happened."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from agent_reach._servers.model.record import CallRecord
from agent_reach.sidecar.link.messages import Call

log = logging.getLogger("agent_reach.calls")
raw_log = logging.getLogger("agent_reach.raw_replies")

_BURST_SECONDS = 4
_REPORT_SECONDS = 10
_PAUSE_SECONDS = 0.002
_MAX_UNWRITTEN = 1000
_MAX_RAW_CHARACTERS = 4000


class TokenBucket:
    def __init__(self, per_second: int, now: float) -> None:
        self._rate, self._left, self._counted_at = per_second, float(per_second * _BURST_SECONDS), now

    def take(self, wanted: int, now: float) -> int:
        earned = (now - self._counted_at) * self._rate
        left = min(self._left + earned, self._rate * _BURST_SECONDS)
        granted = min(wanted, int(left))
        self._left, self._counted_at = left - granted, now
        return granted


class CallLog:
    """Failures have a rate limit of their own, so that a flood of successes cannot hide them."""

    def __init__(self, per_second: int) -> None:
        self._successes, self._failures = (TokenBucket(per_second, time.monotonic()) for _ in range(2))
        self._left_out = self._failures_left_out = 0
        self._unwritten: deque[CallRecord] = deque()

    def add(self, records: list[CallRecord]) -> None:
        now, failed = time.monotonic(), [record for record in records if record.code != "ok"]
        if not log.isEnabledFor(logging.INFO):
            records = failed
        fine = [record for record in records if record.code == "ok"] if failed else records
        failures = failed[: self._failures.take(len(failed), now)]
        shown = fine[: self._successes.take(len(fine), now)] + failures
        if shown and not self._unwritten:
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._write_next)
        self._unwritten += sorted(shown, key=lambda record: record.started)
        self._write_down_to(_MAX_UNWRITTEN)
        if len(shown) < len(records) and not self._left_out:
            asyncio.get_running_loop().call_later(_REPORT_SECONDS, self._report_left_out)
        self._left_out += len(records) - len(shown)
        self._failures_left_out += len(failed) - len(failures)

    def close(self) -> None:
        self._write_down_to(0)
        self._report_left_out()

    def _write_next(self) -> None:
        """A little at a time, with pauses, so that no call in flight waits for a whole batch."""
        self._write_down_to(len(self._unwritten) * 15 // 16)
        if self._unwritten:
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._write_next)

    def _write_down_to(self, left: int) -> None:
        while len(self._unwritten) > left:
            _log(self._unwritten.popleft())

    def _report_left_out(self) -> None:
        if self._left_out:
            log.log(
                logging.WARNING if self._failures_left_out else logging.INFO,
                "%d calls were left out of the log, %d of them failed. --log-calls raises the limit.",
                self._left_out,
                self._failures_left_out,
                extra={"fields": {"left_out": self._left_out, "failed": self._failures_left_out}},
            )
        self._left_out = self._failures_left_out = 0


def log_raw_reply(agent: str, call: Call, raw: str) -> None:
    if raw and raw_log.isEnabledFor(logging.WARNING):
        raw = raw[:_MAX_RAW_CHARACTERS]
        ids = {"task_id": call.message_id, "trace_id": call.trace_id, "context_id": call.lifecycle_id}
        extra = {"fields": {**ids, "agent": agent, "raw": raw}, "terminal_suffix": f": {raw}"}
        raw_log.warning(
            "The reply of `%s` to task %.8s fails its schema", agent, call.message_id, extra=extra
        )


class _Line(NamedTuple):
    event: str
    offset: float  # seconds after the call began
    text: str
    fields: dict[str, Any]


def _log(record: CallRecord) -> None:
    common = {
        "task_id": record.task_id,
        "trace_id": record.trace_id,
        "context_id": record.lifecycle_id,
        "namespace": record.namespace,
        "agent": record.agent,
        "capability": record.capability,
    }
    for event, offset, text, fields in _outbound(record) if record.side == "outbound" else _inbound(record):
        level = logging.INFO if fields.get("code", "ok") in ("ok", "cancelled") else logging.WARNING
        if log.isEnabledFor(level):
            suffix = f"  task={record.task_id[:8]}" if record.task_id else " "
            if event in ("REQUEST", "SERVED") or level == logging.WARNING:
                suffix += f" trace={record.trace_id}"
            if event == "CHAIN":
                suffix += f" context={record.lifecycle_id}"
            extra = {"fields": {"event": event, **common, **fields}, "terminal_suffix": suffix}
            line = log.makeRecord(log.name, level, "", 0, f"{event:<8} {text}", (), None, extra=extra)
            line.created = record.started + offset
            log.handle(line)


def _outbound(record: CallRecord) -> Iterator[_Line]:
    yield _Line("REQUEST", 0, _who(record), _caller(record))
    if record.routed or record.agent:
        yield _route(record)
    for number, attempt in enumerate(record.attempts(), 1):
        text = f"to {attempt.instance or record.agent}, attempt {number}: {attempt.code}"
        fields = {"attempt": number, "instance": attempt.instance, "code": attempt.code}
        yield _Line("FORWARD", attempt.offset, text, fields | {"ms": _ms(attempt.seconds)})
    yield _Line("RESPONSE", record.seconds, *_ending(record))
    if calls := record.chain_calls:
        text = f"{calls} call{'s' * (calls != 1)}, {record.chain_tokens} tokens, {_ms(record.seconds)} ms"
        totals = {"calls": calls, "tokens": record.chain_tokens, "ms": _ms(record.seconds)}
        yield _Line("CHAIN", record.seconds, text, totals)


def _inbound(record: CallRecord) -> Iterator[_Line]:
    text, fields = _ending(record)
    if record.queue_seconds:
        text += f", queued for {_ms(record.queue_seconds)} ms"
    fields |= _caller(record) | {"instance": record.instance, "queue_ms": _ms(record.queue_seconds)}
    yield _Line("SERVED", record.seconds, f"{_who(record)}: {text}", fields)


def _route(record: CallRecord) -> _Line:
    if not record.routed:
        score = "by name" if record.score is None else f"score {record.score:.2f}"
        return _Line("ROUTE", 0, f"{_target(record)}, {score}", {"score": record.score})
    decision, took = record.routed.decision, _ms(record.routed.seconds)
    scores = {f"{one.agent}/{one.capability}": round(one.score, 3) for one in decision.candidates[:3]}
    best = ", ".join(f"{name} {score:.2f}" for name, score in scores.items()) or "no candidate"
    fields = {"score": record.score, "candidates": scores, "threshold": decision.threshold, "ms": took}
    return _Line("ROUTE", record.routed.seconds, f"{_target(record)}, in {took} ms, from {best}", fields)


def _ending(record: CallRecord) -> tuple[str, dict[str, Any]]:
    text = f"{record.status} {record.code} in {_ms(record.seconds)} ms"
    if record.input_tokens or record.output_tokens:
        text += f", {record.input_tokens} tokens in and {record.output_tokens} out"
    return text + ", replayed" * record.replayed, {
        "status": record.status,
        "code": record.code,
        "outcome": record.outcome,
        "ms": _ms(record.seconds),
        "input_tokens": record.input_tokens,
        "output_tokens": record.output_tokens,
        "replayed": record.replayed,
    }


def _caller(record: CallRecord) -> dict[str, Any]:
    return {
        "caller": record.caller,
        "caller_namespace": record.caller_namespace,
        "parent_task_id": record.parent_task_id,
    }


def _who(record: CallRecord) -> str:
    return f"{record.caller or record.caller_namespace or '(client)'} → {_target(record)}"


def _target(record: CallRecord) -> str:
    return f"{record.agent}/{record.capability}".rstrip("/") or "(nobody)"


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 1)
