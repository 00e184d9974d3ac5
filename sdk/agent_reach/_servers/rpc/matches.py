"""Turns the control plane's Match response into a routing decision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from agent_reach._servers.model.ranking import Option, decide
from agent_reach.model.call import Decision, Usage
from agent_reach.v1.routing_pb2 import CapabilityMatch, MatchRequest, MatchResponse


def decide_from(
    request: MatchRequest,
    response: MatchResponse,
    option_for: Callable[[CapabilityMatch], Option | None],
    *,
    with_verdict: bool = True,
) -> Decision:
    """`option_for` adds what the caller knows of a match, or drops one that it cannot call."""
    options = [option_for(match) for match in response.matches]
    verdict: Option | Literal["none"] | None = None
    if with_verdict and response.HasField("verdict"):
        verdict = options[response.verdict.chosen] if response.verdict.HasField("chosen") else "none"
    # A capability that was asked for by name fits; the words only choose among its agents.
    decision = decide(
        [option for option in options if option], 0 if request.capability else response.threshold, verdict
    )
    decision.notes += response.notes
    decision.usage = Usage(response.input_tokens, response.output_tokens)
    return decision
