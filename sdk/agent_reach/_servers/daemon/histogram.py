"""A histogram that takes values in batches, and needs no Prometheus client until it is scraped."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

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

    def exposed(self) -> tuple[list[tuple[str, float]], float]:
        """The cumulative buckets and the sum, as Prometheus takes them."""
        bounds = [*(str(float(bound)) for bound in self.bounds), "+Inf"]
        return list(zip(bounds, accumulate(self.counts), strict=True)), self.total
