"""Running totals of the searches that one replica has been asked for."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from agent_reach._servers.daemon.histogram import ROUTING_SECONDS, SIMILARITIES, Histogram
from agent_reach.errors import ReachError
from agent_reach.v1.routing_pb2 import MatchResponse

_USUAL_REFUSALS = ("deadline_exceeded", "forbidden", "invalid_request", "overloaded", "unavailable")


class SearchMetrics:
    def __init__(self) -> None:
        self.seconds, self.similarities = Histogram(ROUTING_SECONDS), Histogram(SIMILARITIES)
        self.refusals = Counter(dict.fromkeys(_USUAL_REFUSALS, 0))  # a counter born at 1 shows no rate
        self.misses = 0

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except ReachError as error:
            self.refusals[error.code] += 1
            raise
        finally:
            self.seconds.add([time.monotonic() - began])

    def record_result(self, response: MatchResponse) -> None:
        best = max((match.similarity for match in response.matches), default=0.0)
        self.similarities.add([best])
        self.misses += not response.matches or best < response.threshold
