"""Running totals of call records. A Prometheus client's own counters cost too much to touch for each call."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import filterfalse, groupby
from operator import attrgetter

from agent_reach.model.insight import LATENCY_BOUNDS
from agent_reach.model.record import CallRecord

ROUTING_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
SIMILARITIES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def add(self, values: Iterable[float]) -> None:
        ordered, below = sorted(values), 0
        for bucket, bound in enumerate((*self.bounds, math.inf)):
            up_to = bisect_right(ordered, bound)
            self.counts[bucket] += up_to - below
            below = up_to
        self.total += sum(ordered)


class Totals:
    """Of one half of the calls to one agent."""

    __slots__ = ("calls", "input_tokens", "output_tokens", "replays", "retries", "seconds")

    def __init__(self) -> None:
        self.calls = Counter[tuple[str, str]]()  # by capability and code
        self.seconds = Histogram(LATENCY_BOUNDS)
        self.input_tokens = self.output_tokens = self.retries = self.replays = 0

    def add(self, records: list[CallRecord]) -> None:
        """A column at a time, so that the loops run in C."""
        fresh = list(filterfalse(attrgetter("replayed"), records))
        self.calls.update(map(attrgetter("capability", "code"), records))
        self.seconds.add(map(attrgetter("seconds"), records))
        self.input_tokens += sum(map(attrgetter("input_tokens"), fresh))
        self.output_tokens += sum(map(attrgetter("output_tokens"), fresh))
        self.retries += sum(map(len, filter(None, map(attrgetter("failed_attempts"), records))))
        self.replays += len(records) - len(fresh)


class Tally:
    def __init__(self) -> None:
        self.totals: dict[tuple[str, str, str], Totals] = {}  # by side, namespace and agent
        self.routing_seconds, self.similarities = Histogram(ROUTING_SECONDS), Histogram(SIMILARITIES)
        self._absent: set[tuple[str, str, str]] = set()

    def add(self, records: list[CallRecord]) -> None:
        half = attrgetter("side", "namespace", "agent")
        for key, group in groupby(sorted(records, key=half), half):
            self.totals.setdefault(key, Totals()).add(list(group))
        if routed := list(filter(None, map(attrgetter("routed"), records))):
            self.routing_seconds.add(one.seconds for one in routed)
            self.similarities.add(
                max((c.similarity or 0 for c in one.decision.candidates), default=0) for one in routed
            )

    def forget_departed(self, exists: Callable[[str, str], bool]) -> None:
        """Drops the agents that were gone last time too, so that their last calls have been scraped."""
        absent = {key for key in self.totals if key[2] and not exists(key[1], key[2])}
        for key in absent & self._absent:
            del self.totals[key]
        self._absent = absent
