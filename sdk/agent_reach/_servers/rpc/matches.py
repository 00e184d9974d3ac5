"""Makes a decision of the control plane's answer to Match."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from agent_reach._servers.model.ranking import Option, decide
from agent_reach.model.call import Decision, Usage
from agent_reach.v1.routing_pb2 import CapabilityMatch, MatchRequest, MatchResponse


def decide_from(
    question: MatchRequest,
    answer: MatchResponse,
    option_for: Callable[[CapabilityMatch], Option | None],
    *,
    with_verdict: bool = True,
) -> Decision:
    """`option_for` adds what the caller knows of a match, or drops one that it cannot call."""
    options = [option_for(match) for match in answer.matches]
    verdict: Option | Literal["none"] | None = None
    if with_verdict and answer.HasField("verdict"):
        verdict = options[answer.verdict.chosen] if answer.verdict.HasField("chosen") else "none"
    # A capability that was asked for by name fits; the words only choose among its agents.
    decision = decide(
        [option for option in options if option], 0 if question.capability else answer.threshold, verdict
    )
    decision.notes += answer.notes
    decision.usage = Usage(answer.input_tokens, answer.output_tokens)
    return decision
