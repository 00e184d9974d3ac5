"""Queries that callers have ruled on. A ruling binds that query and its close paraphrases, and no others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_PARAPHRASE = 0.85  # the cosine from which a ruling begins to bind


class Precedents:
    def __init__(self, points: Sequence[NDArray[np.float32]], rows: Sequence[int], dimension: int) -> None:
        """Each of `points` is a query that belongs to the index's row at the same place in `rows`."""
        self._points = np.array(points, np.float32).reshape(-1, dimension)
        self._rows = np.array(rows, np.intp)

    def forces(self, query: NDArray[np.float32]) -> dict[int, float]:
        """For each row with a ruling that binds the query, how firmly: up to 1, for that very query."""
        forces = (self._points @ query - _PARAPHRASE) / (1 - _PARAPHRASE)
        binding = np.flatnonzero(forces > 0)
        binding = binding[np.argsort(forces[binding])]
        return dict(zip(self._rows[binding].tolist(), forces[binding].tolist(), strict=True))
