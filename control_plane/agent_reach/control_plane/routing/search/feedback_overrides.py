"""Applies feedback to a search. A labelled query (a ruling) overrides only itself and close paraphrases.

It moves them only as far as the ruled query itself had to move. So feedback that confirms a route changes
little, and "turn on the lamp" does not drag "turn off the lamp" with it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NOWHERE = -1  # the row of a query that nothing should match

_MARGIN = 2.5  # points by which a paraphrase wins: enough to be no near tie, whatever the tags
_SURE_MARGIN = 15.0  # for the very query, so that the ruling holds under a numeric `min_score` too
_UNRELATED = 0.7  # the cosine up to which a ruling has no force
_RAMP = 0.35  # the share of the way from there to a cosine of 1 over which it gains full force
_SAME = 0.98  # a text that says otherwise counts as no nearer, so the ruled query itself is always bound


class FeedbackOverride(NamedTuple):
    text: str
    point: NDArray[np.float32]
    rows: frozenset[int]


class FeedbackOverrides:
    def __init__(self, rulings: Sequence[tuple[str, NDArray[np.float32], int]]) -> None:
        """Each ruling is a query, its point, and the index's row where it belongs."""
        self._texts = [text for text, _, _ in rulings]
        self._points = np.array([point for _, point, _ in rulings])
        self._rows = np.array([row for _, _, row in rulings])

    def nearest(self, query: NDArray[np.float32], pool: NDArray[np.intp]) -> FeedbackOverride | None:
        """The ruling that may bind the query, of those that point into `pool` or nowhere."""
        if not self._texts:
            return None
        cosines = np.where(np.isin(self._rows, pool) | (self._rows == NOWHERE), self._points @ query, -1)
        best = int(cosines.argmax())
        if cosines[best] <= _UNRELATED:
            return None
        rows = self._rows[cosines >= cosines[best] - 1e-6]
        return FeedbackOverride(self._texts[best], self._points[best], frozenset(rows.tolist()))


def force(likeness: float, contrary: float) -> float:
    """From 0 to 1, given the query's cosine with a ruling, and with the nearest text that says otherwise.

    The second is what keeps a wrong ruling among right ones from spreading.
    """
    floor = min(max(contrary, _UNRELATED), _SAME)
    return min(max((likeness - floor) / (_RAMP * (1 - floor)), 0.0), 1.0)


def corrections(ruled: frozenset[int], totals: Mapping[int, float], likeness: float) -> dict[int, float]:
    """The points that make a query with these `totals` go to the `ruled` rows, or nowhere."""
    margin = _SURE_MARGIN if likeness >= _SAME else _MARGIN
    to_beat = max([0.0, *(total for row, total in totals.items() if row not in ruled)])
    if NOWHERE in ruled:
        return {NOWHERE: -to_beat - margin}
    return {row: max(to_beat + margin - totals[row], 0.0) for row in ruled}
