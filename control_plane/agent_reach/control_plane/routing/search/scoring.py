"""Scores a request against the recalled capabilities, and sets the bar that a score must clear.

Scores are in points: one point more makes a capability about e times as likely to be the right one.
The weights were fitted once, over public sets with and without examples; see docs/reference/accuracy.md.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent_reach._servers.model.ranking import ARGUMENTS_PART, POINTS_PER_LOGIT
from agent_reach.control_plane.routing.search.lexical import Terms
from agent_reach.control_plane.routing.search.profile import Profile

THRESHOLD = 0.5  # the similarity of a score that just clears the bar
TAG_POINTS = 1.5  # for having every tag asked for: it settles a close call, but not a clear one
MENTION_POINTS = 1.2  # for a query that names the agent or a tag: it settles which agent is meant
WORDING_IN_RECALL = 0.4  # the weight of the lexical cosine beside that of the centroid

_RIDGE_POINTS = 128  # the nearest texts, to which the regression is fitted
_RIDGE = 0.1


class Signals(NamedTuple):
    """What the index knows of a capability and a request, beyond the capability's own vectors."""

    wording: float
    contrast: float
    crowding: float
    agent_lag: float
    direction: int
    """-1 if it does the reverse of what is asked, and 1 if a rival does the reverse of what both name."""
    lacks_values: bool


def contrasts(query: NDArray[np.float32], rivals: Sequence[Profile]) -> list[float]:
    """Kernel ridge regression from the rivals' texts to their capabilities, evaluated at the query.

    It discounts what the rivals share and so weighs what tells them apart. Fitted around each query, it
    costs the same in a registry of any size, and there is nothing to fit again when the registry changes.
    """
    # A text that several rivals have is one point, which counts in full for each of them.
    distinct = {
        text: point for rival in rivals for text, point in zip(rival.texts, rival.points, strict=True)
    }
    texts, points = list(distinct), np.array(list(distinct.values()))
    cosines = points @ query
    nearest = np.argsort(-cosines, kind="stable")[:_RIDGE_POINTS]
    points = points[nearest]
    gram = _kernel(points @ points.T) + _RIDGE * np.eye(len(points))
    solution = np.linalg.solve(gram, _kernel(cosines[nearest]))
    shares = dict(zip([texts[row] for row in nearest], solution.tolist(), strict=True))
    return [sum(shares.get(text, 0.0) for text in rival.texts) for rival in rivals]


def _kernel(cosines: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.exp(2 * (cosines - 1))


def crowding(centroids: NDArray[np.float32]) -> NDArray[np.float32]:
    """How much more than the average capability each has in common with the rest. Few say little of that."""
    shared: NDArray[np.float32] = centroids @ centroids.sum(axis=0) / max(len(centroids), 40)
    shared -= shared.sum() / max(len(centroids), 1)
    return shared


def points(query: NDArray[np.float32], profile: Profile, signals: Signals) -> dict[str, float]:
    nearest_description = float((profile.descriptions.astype(np.float32) @ query).max())
    meaning = (9.2 + 0.7 * profile.evidence) * float(profile.centroid @ query)
    meaning += (9.2 - 6.8 * profile.evidence) * nearest_description
    fairness = 4.1 * signals.crowding  # look-alikes share the contrast between them, where a loner has it all
    if profile.evidence:
        # Examples bring a capability nearer to every request, right or wrong. Taking that back lets
        # those without any compete. Less is taken where they are varied, as no request is near them all.
        fairness += -0.8 - 2.3 * profile.evidence + 7.3 * profile.spread
    parts = {
        "meaning": meaning,
        "wording": (5.2 + 1.3 * profile.evidence) * math.sqrt(signals.wording),
        "contrast": 3.7 * signals.contrast,
        "fairness": fairness,
    }
    if signals.agent_lag:
        parts["agent"] = -12.0 * signals.agent_lag
    if signals.direction:
        parts["action"] = 0.7 if signals.direction > 0 else -1.5
    if signals.lacks_values:
        parts[ARGUMENTS_PART] = -0.3  # little, as the caller can be asked for them
    return parts


def expected_nearness(profile: Profile) -> float:
    # Capped, or feedback and near-repeats among the examples would raise the bar for ever.
    return min(profile.evidence, 0.7) * min(profile.held_out, 0.65)


def bar(query: Terms, nearness: NDArray[np.float64], detail: NDArray[np.float64]) -> float:
    """The points needed to fit. The arrays have an item for each capability that may be chosen.

    A match by chance scores higher for a wordier request, and where there is more to match: many
    capabilities, or their parameters. And the better the registry recognises its own examples
    (`expected_nearness`), the more can be asked of a request.
    """
    wordiness = min(max(math.log1p(query.counts.sum()), 2.0), 5.0)
    breadth = max(0.28 * math.log(len(nearness)), 1.9 * float(detail.mean()))
    return 1.9 + breadth + 0.8 * wordiness + 3.0 * float(nearness.mean())


def similarity(parts: Mapping[str, float]) -> float:
    """Points above the bar, squeezed into 0 to 1, and gently, so that good matches stay apart."""
    return 1 / (1 + math.exp(-sum(parts.values()) / POINTS_PER_LOGIT))
