"""Generic requests, used as a baseline for how similar unrelated texts are.

`background.tsv` is model-written: one request a line, in English and in Chinese.
"""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import Encoder, unit

_PAIRS = [
    line.split("\t") for line in (files(__package__) / "background.tsv").read_text("utf-8").splitlines()
]
REQUESTS = [request for pair in _PAIRS for request in pair]

_common_directions: dict[str, NDArray[np.float32]] = {}  # by encoder name


class MeaningSpace:
    """A model's vectors, less the directions that only say "this is English" or "this is Chinese".

    Unrelated texts have a cosine of 0.1 in one model and 0.8 in another. Here it is near 0 in all,
    so that one set of weights, and one rule for refusing, serve any model.
    """

    def __init__(self, encoder: Encoder) -> None:
        if encoder.name not in _common_directions:
            means = [encoder.encode(language).mean(axis=0) for language in zip(*_PAIRS, strict=True)]
            _common_directions[encoder.name] = np.linalg.qr(np.transpose(means)).Q.astype(np.float32)
        self._common = _common_directions[encoder.name]

    def place(self, vectors: Sequence[NDArray[np.float32]] | NDArray[np.float32]) -> NDArray[np.float32]:
        rows = np.asarray(vectors, np.float32)
        return unit(rows - rows @ self._common @ self._common.T)
