"""Chooses among the capabilities that match a query.

Fit comes first. Success and load only settle a close call, because a healthy agent that does the
wrong thing is worse than a busy one that does the right thing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from agent_reach._servers.model.policy import Routing
from agent_reach.model.call import Candidate, Decision

UNKNOWN_QUALITY = 0.8

# Distances are in points: one point more makes a capability about e times as likely to be the right one.
POINTS_PER_LOGIT = 5
_TIE = 0.1
_SAME_NAME_TIE = 1.0  # capabilities with the same name probably do the same job
_NEAR_TIE = 0.4
_RECORD_SHARE = 0.25  # of the weight of success

ARGUMENTS_PART = "arguments"  # present if the query seems to give fewer values than are required
_MIN_SHARE = 0.8  # of the likelihood of all options, for a confident choice
# The points above the threshold that a confident choice needs.
_MIN_LEAD = 2.0
_MIN_LEAD_ALONE = 8.0  # with no rival, nothing else shows that more than the subject fits
_MIN_LEAD_LACKING_VALUES = 10.0


class Option(NamedTuple):
    """A matching capability, and what the caller knows of the agent that offers it."""

    namespace: str
    agent: str
    capability: str
    similarity: float
    parts: Mapping[str, float]
    settings: Routing
    unsafe: bool = False
    priority: int = 0
    success: float = UNKNOWN_QUALITY
    record: float = 0.0  # with similar requests, from -1 to 1
    load: float = 0.0
    available: bool = True

    @property
    def health(self) -> float:
        weights, success = self.settings.weights, max(self.success + _RECORD_SHARE * self.record, 0)
        return weights.similarity + weights.success * success + weights.load * (1 - self.load)

    def needs(self, calibrated: float) -> float:
        return calibrated if self.settings.min_score == "auto" else self.settings.min_score

    def behind(self, other: Option) -> float:
        return _points(other.similarity) - _points(self.similarity)

    def ties_with(self, best: Option) -> bool:
        return abs(self.behind(best)) <= (_SAME_NAME_TIE if self.capability == best.capability else _TIE)

    def __str__(self) -> str:
        return f"{self.agent}/{self.capability}"


def is_confident(options: Sequence[Option], calibrated: float) -> bool:
    """Whether the best option clearly fits, and is far likelier than all other capabilities together."""
    best = max(options, key=lambda option: option.similarity, default=None)
    if best is None:
        return False
    # Capabilities with the same name count as one rival, however many agents offer them.
    rivals: dict[str, float] = {}
    for option in options:
        if option.capability != best.capability:
            rivals[option.capability] = max(math.exp(-option.behind(best)), rivals.get(option.capability, 0))
    needed = _MIN_LEAD if rivals else _MIN_LEAD_ALONE
    if ARGUMENTS_PART in best.parts:
        needed = _MIN_LEAD_LACKING_VALUES
    lead = _points(best.similarity) - _points(best.needs(calibrated))
    return lead >= needed and 1 / (1 + sum(rivals.values())) >= _MIN_SHARE


def decide(
    options: Sequence[Option], calibrated: float, verdict: Option | Literal["none"] | None = None
) -> Decision:
    """Ranks `options`. `calibrated` is what `min_score: auto` stands for, and `verdict` is `routing.llm`'s.

    The selected agent may be down. It is still the right one, and the call fails as unavailable.
    """
    options = sorted(options, key=lambda option: -option.similarity)
    tied = _tied_for_best(options, calibrated, verdict)
    contenders = [option for option in tied if option.available] or tied[:1]
    top_health = max((option.health for option in contenders), default=1) or 1

    def blended(option: Option) -> float:
        return round(option.similarity * option.health / top_health, 4)

    contenders.sort(key=lambda option: (-blended(option), -option.priority))
    winner = contenders[0] if contenders else None
    rival = _ambiguous_with(winner, options) if winner and winner.unsafe and not verdict else None

    def why_lost(option: Option) -> str | None:
        if winner and rival and option in (winner, rival):
            other = rival if option is winner else winner
            return f"too close to call against {other}, and a wrong choice has side effects"
        if winner and option in contenders:
            return _why_second(option, winner)
        if option in tied:
            return "no healthy instance"
        if verdict:
            return f"the model chose {verdict}"
        if option.similarity < option.needs(calibrated):
            shown = round(option.similarity, 4)
            return f"does not fit: similarity {shown:.2f} is under {option.needs(calibrated):.2f}"
        return f"fits less well than {winner}"

    candidates = [_candidate(option, blended(option), why_lost(option)) for option in contenders]
    for option in options:
        if option not in contenders:
            ceiling = candidates[-1].score if candidates else 1.0
            candidates.append(_candidate(option, min(round(option.similarity, 4), ceiling), why_lost(option)))
    return Decision(
        selected=candidates[0] if winner and not rival else None,
        candidates=candidates,
        threshold=round((winner or options[0]).needs(calibrated) if options else calibrated, 4),
        refusal="ambiguous_route" if rival else None if winner else "no_route",
        confident=bool(verdict) or is_confident(options, calibrated),
        notes=[f"The model chose {verdict}."] if verdict else [],
    )


def _tied_for_best(
    options: list[Option], calibrated: float, verdict: Option | Literal["none"] | None
) -> list[Option]:
    if isinstance(verdict, Option):
        return [
            option
            for option in options
            if option.capability == verdict.capability and option.ties_with(verdict)
        ]
    fitting = [option for option in options if not verdict and option.similarity >= option.needs(calibrated)]
    return [option for option in fitting if option.ties_with(fitting[0])]


def _ambiguous_with(winner: Option, options: list[Option]) -> Option | None:
    """Another capability that fits about as well. A higher `priority` says which is meant."""
    close = (
        option
        for option in options
        if option.behind(winner) < _NEAR_TIE and option.priority >= winner.priority
    )
    return next((option for option in close if option.capability != winner.capability), None)


def _why_second(option: Option, winner: Option) -> str | None:
    if option is winner:
        return None
    if option.success < winner.success:
        return f"fits as well, but succeeds less often than {winner.agent}"
    if option.load > winner.load:
        return f"fits as well, but is busier than {winner.agent}"
    if option.record < winner.record:
        return f"fits as well, but {winner.agent} has done better with similar requests"
    if option.similarity < winner.similarity:
        return f"fits a little less well than {winner}"
    if option.priority < winner.priority:
        return f"fits as well, but has a lower priority than {winner.agent}"
    return f"ties with {winner.agent}, which came first"


def _points(similarity: float) -> float:
    similarity = min(max(similarity, 1e-6), 1 - 1e-6)
    return POINTS_PER_LOGIT * math.log(similarity / (1 - similarity))


def _candidate(option: Option, score: float, rejected_reason: str | None) -> Candidate:
    parts = {**option.parts, "success": option.success, "load": option.load}
    if option.record:
        parts["record"] = option.record
    return Candidate(
        agent=option.agent,
        capability=option.capability,
        namespace=option.namespace,
        score=score,
        similarity=round(option.similarity, 4),
        parts={name: round(value, 4) for name, value in parts.items()},
        rejected_reason=rejected_reason,
    )
