"""The target that was chosen for a request, and the evidence for it."""

from __future__ import annotations

from typing import NamedTuple

from agent_reach.model.call import Decision
from agent_reach.sidecar.routing.target import Target
from agent_reach.v1.routing_pb2 import Verdict


class Choice(NamedTuple):
    target: Target
    decision: Decision | None = None
    score: float | None = None  # set if it was matched to a query
    sketch: int | None = None  # 64 bits of the query's vector, for `TrackRecord`
    fits: bool = True
    labelled: bool = False  # feedback names it for this exact query
    verdict: Verdict | None = None  # what `routing.llm` said of it, or that nothing fits
