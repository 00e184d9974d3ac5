"""The latest call records. Failed, slow and other calls have a buffer each."""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import msgpack

from agent_reach._servers.model.insight import CallFilter
from agent_reach._servers.model.record import CallRecord
from agent_reach._servers.model.reports import ended_at, select
from agent_reach.sidecar.telemetry.ring_buffer import RingBuffer

SLOW_SECONDS = 1
_MIB = 1 << 20


class Found(NamedTuple):
    records: list[CallRecord]
    place: int  # pass it as `after` to get only what ends from now on
    incomplete: bool


class RecentCalls:
    def __init__(self, clock: Callable[[], int] = time.time_ns) -> None:
        self._clock, self._stamp = clock, 0
        self._failed, self._slow, self._other = RingBuffer(_MIB // 2), RingBuffer(_MIB // 2), RingBuffer(_MIB)

    def add(self, records: list[CallRecord]) -> None:
        stamp = self._next_stamp()
        other = [r for r in records if r.code == "ok" and r.seconds < SLOW_SECONDS]
        _keep(self._other, stamp, other)
        if len(other) < len(records):
            _keep(self._failed, stamp, [r for r in records if r.code != "ok"])
            _keep(self._slow, stamp, [r for r in records if r.code == "ok" and r.seconds >= SLOW_SECONDS])

    def find(self, scope: str, wanted: CallFilter, after: int | None = None) -> Found:
        """The newest that fit or, with `after`, all that fit and have ended since."""
        records: list[CallRecord] = []
        buffers, id_ = self._buffers_for(wanted), wanted.trace_id.encode()
        for buffer in buffers:
            enough = len(records) + wanted.limit
            for batch in buffer.after(after or 0):
                if id_ in batch:
                    records += select(msgpack.decode(batch, type=list[CallRecord]), scope, wanted)
                if after is None and len(records) >= enough:
                    break
        if after is None:
            return Found(heapq.nlargest(wanted.limit, records, key=ended_at), self._next_stamp(), False)
        return Found(records, self._next_stamp(), any(buffer.dropped_up_to > after for buffer in buffers))

    def _buffers_for(self, wanted: CallFilter) -> list[RingBuffer]:
        if wanted.failed or wanted.code not in ("", "ok"):
            return [self._failed]
        return [self._failed, self._slow, *([self._other] if wanted.slower_than < SLOW_SECONDS else [])]

    def _next_stamp(self) -> int:
        """A time, so that a reader's place outlasts a restart. It rises even if the clock is set back."""
        self._stamp = max(self._stamp + 1, self._clock())
        return self._stamp


def _keep(buffer: RingBuffer, stamp: int, records: list[CallRecord]) -> None:
    if records:
        buffer.add(stamp, msgpack.encode(records))
