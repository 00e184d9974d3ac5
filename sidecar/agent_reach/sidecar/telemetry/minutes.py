"""An hour of totals by minute, for each caller and agent."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter
from typing import Literal

from msgspec import msgpack

from agent_reach._servers.model.insight import MAX_WINDOW
from agent_reach._servers.model.record import CallRecord
from agent_reach._servers.model.reports import Flow
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.ring_buffer import RingBuffer
from agent_reach.sidecar.telemetry.stats import Totals, is_failure

_MAX_BYTES = 2 << 20
_MAX_OPEN = 1000  # flows; an open one takes several times the memory of an encoded one

_Key = tuple[Literal["outbound", "inbound"], str, str, str, str]
_key_of: Callable[[CallRecord], _Key] = attrgetter("side", "caller_namespace", "caller", "namespace", "agent")


class Minutes:
    def __init__(self, table: RouteTable, clock: Callable[[], float] = time.time) -> None:
        self._table, self._clock, self._minute = table, clock, 0
        self._totals: defaultdict[_Key, Totals] = defaultdict(Totals)
        self._failures = Counter[_Key]()
        self._closed = RingBuffer(_MAX_BYTES)

    def add(self, records: list[CallRecord]) -> None:
        minute = int(self._clock()) // 60 * 60
        if minute != self._minute or len(self._totals) >= _MAX_OPEN:
            self._close()
            self._closed.expire(minute - MAX_WINDOW)
            self._minute = minute
        # An inbound record is counted only for a viewer who may see its agent and not its caller.
        counted = [
            r for r in records if (r.agent if r.side == "outbound" else r.caller_namespace != r.namespace)
        ]
        for key, group in groupby(sorted(counted, key=_key_of), _key_of):
            self._totals[key].add(list(group))
        self._failures.update([_key_of(r) for r in counted if r.code != "ok" and is_failure(r, self._table)])

    def within(self, window: int) -> tuple[list[bytes], bool]:
        """Encoded lists of `Flow` for each minute that reaches into the window, and whether any was lost."""
        before = int(self._clock()) - window - 60
        still_open = [self._encoded()] if self._minute > before else []
        return [*still_open, *self._closed.after(before)], self._closed.dropped_up_to > before

    def _close(self) -> None:
        if self._totals:
            self._closed.add(self._minute, self._encoded())
        self._totals.clear()
        self._failures.clear()

    def _encoded(self) -> bytes:
        return msgpack.encode(
            [
                Flow(
                    self._minute,
                    *key,
                    [(capability, code, count) for (capability, code), count in totals.calls.items()],
                    self._failures[key],
                    totals.seconds.counts,
                    totals.input_tokens,
                    totals.output_tokens,
                    totals.retries,
                )
                for key, totals in self._totals.items()
            ]
        )
