"""Running totals of call records. A Prometheus client's own counters cost too much to touch for each call."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from agent_reach.model.record import CallRecord

CALL_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 10, 30, 60, 120)
ROUTING_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
SIMILARITIES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Totals:
    """Of one half of the calls to one agent."""

    __slots__ = ("calls", "input_tokens", "output_tokens", "replays", "retries", "seconds")

    def __init__(self) -> None:
        self.calls: dict[tuple[str, str], int] = {}  # by capability and code
        self.seconds = Histogram(CALL_SECONDS)
        self.input_tokens = self.output_tokens = self.retries = self.replays = 0


class Tally:
    def __init__(self) -> None:
        self.totals: dict[tuple[str, str, str], Totals] = {}  # by side, namespace and agent
        self.routing_seconds, self.similarities = Histogram(ROUTING_SECONDS), Histogram(SIMILARITIES)
        self._absent: set[tuple[str, str, str]] = set()

    def add(self, records: list[CallRecord]) -> None:
        for record in records:
            key = record.side, record.namespace, record.agent
            totals = self.totals.get(key) or self.totals.setdefault(key, Totals())
            ending = record.capability, record.code
            totals.calls[ending] = totals.calls.get(ending, 0) + 1
            totals.seconds.add(record.seconds)
            if record.replayed:
                totals.replays += 1
            else:
                totals.input_tokens += record.input_tokens
                totals.output_tokens += record.output_tokens
            if record.failed_attempts:
                totals.retries += len(record.failed_attempts)
            if record.routed:
                self.routing_seconds.add(record.routed.seconds)
                self.similarities.add(
                    max((c.similarity or 0 for c in record.routed.decision.candidates), default=0)
                )

    def forget_departed(self, exists: Callable[[str, str], bool]) -> None:
        """Drops the agents that were gone last time too, so that their last calls have been scraped."""
        absent = {key for key in self.totals if key[2] and not exists(key[1], key[2])}
        for key in absent & self._absent:
            del self.totals[key]
        self._absent = absent
