"""Chooses among the capabilities that match a query.

Fit comes first. Success and load only settle a close call, because a healthy agent that does the
wrong thing is worse than a busy one that does the right thing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agent_reach.model.call import Candidate, Decision
from agent_reach.model.policy import Routing

UNKNOWN_QUALITY = 0.8

# Similarities this close are a tie. One name suggests one job, however it is worded.
_TIE = 0.005
_SAME_NAME_TIE = 0.05


class Option(NamedTuple):
    """A matching capability, and what the caller knows of the agent that offers it."""

    namespace: str
    agent: str
    capability: str
    similarity: float
    parts: Mapping[str, float]
    settings: Routing
    priority: int = 0
    success: float = UNKNOWN_QUALITY
    load: float = 0.0
    available: bool = True

    @property
    def standing(self) -> float:
        weights = self.settings.weights
        return weights.similarity + weights.success * self.success + weights.load * (1 - self.load)

    def needs(self, calibrated: float) -> float:
        return calibrated if self.settings.min_score == "auto" else self.settings.min_score

    def ties_with(self, best: Option) -> bool:
        return best.similarity - self.similarity <= (
            _SAME_NAME_TIE if self.capability == best.capability else _TIE
        )


def decide(options: Sequence[Option], calibrated: float) -> Decision:
    """Ranks `options`. `calibrated` is the threshold that `min_score: auto` stands for.

    The selected agent may be down. It is still the right one, and the call fails as unavailable.
    """
    options = sorted(options, key=lambda option: -option.similarity)
    fitting = [option for option in options if option.similarity >= option.needs(calibrated)]
    tied = [option for option in fitting if option.ties_with(fitting[0])]
    contenders = [option for option in tied if option.available] or tied[:1]
    top_standing = max((option.standing for option in contenders), default=1) or 1

    def blended(option: Option) -> float:
        return round(option.similarity * option.standing / top_standing, 4)

    contenders.sort(key=lambda option: (-blended(option), -option.priority))
    candidates = [
        _candidate(option, blended(option), _why_second(option, contenders[0])) for option in contenders
    ]
    for option in options:
        if option in contenders:
            continue
        if option.similarity < option.needs(calibrated):
            shown = round(option.similarity, 4)
            reason = f"does not fit: similarity {shown:.2f} is under {option.needs(calibrated):.2f}"
        elif option in tied:
            reason = "no healthy instance"
        else:
            reason = f"fits less well than {contenders[0].agent}/{contenders[0].capability}"
        ceiling = candidates[-1].score if candidates else 1.0
        candidates.append(_candidate(option, min(round(option.similarity, 4), ceiling), reason))
    threshold = (contenders or options)[0].needs(calibrated) if options else calibrated
    return Decision(
        selected=candidates[0] if contenders else None, candidates=candidates, threshold=round(threshold, 4)
    )


def _why_second(option: Option, winner: Option) -> str | None:
    if option is winner:
        return None
    if option.success < winner.success:
        return f"fits as well, but succeeds less often than {winner.agent}"
    if option.load > winner.load:
        return f"fits as well, but is busier than {winner.agent}"
    if option.similarity < winner.similarity:
        return f"fits a little less well than {winner.agent}/{winner.capability}"
    if option.priority < winner.priority:
        return f"fits as well, but has a lower priority than {winner.agent}"
    return f"ties with {winner.agent}, which came first"


def _candidate(option: Option, score: float, rejected_reason: str | None) -> Candidate:
    parts = {**option.parts, "success": option.success, "load": option.load}
    return Candidate(
        agent=option.agent,
        capability=option.capability,
        namespace=option.namespace,
        score=score,
        similarity=round(option.similarity, 4),
        parts={name: round(value, 4) for name, value in parts.items()},
        rejected_reason=rejected_reason,
    )
