"""Finds the capabilities that a request is most likely for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.encoder import Encoder
from agent_reach.control_plane.routing.entry import Entry, texts_of

__all__ = ["Entry", "Index", "Match", "Matches", "texts_of"]

_UNRELATED = ["book me a flight to Paris", "how tall is a giraffe", "今天天气怎么样", "play some jazz"]


@dataclass(frozen=True)
class Match:
    entry: Entry
    similarity: float
    parts: Mapping[str, float]


@dataclass(frozen=True)
class Matches:
    matches: list[Match]
    threshold: float


@dataclass(frozen=True)
class Index:
    _encoder: Encoder
    _entries: Sequence[Entry]
    _centroids: NDArray[np.float32]
    _threshold: float

    @classmethod
    def build(
        cls,
        encoder: Encoder,
        entries: Sequence[Entry],
        vectors: Mapping[str, NDArray[np.float32]],
        previous: "Index | None" = None,
    ) -> "Index":
        sums = [np.sum([vectors[text] for text in texts_of(entry)], axis=0) for entry in entries]
        centroids = np.array(sums, np.float32).reshape(-1, encoder.dimension)
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
        unrelated = (encoder.encode(_UNRELATED) @ centroids.T).max(axis=1, initial=0)
        return cls(encoder, tuple(entries), centroids, float(np.median(unrelated)) + 0.04)

    def search(
        self, query: str, *, k: int, allowed: Callable[[Entry], bool] | None = None, tags: Sequence[str] = ()
    ) -> Matches:
        cosines = (self._centroids @ self._encoder.encode([query])[0]).clip(0, 1).tolist()
        matches = [
            Match(entry, min(1, cosine + 0.02 * len(set(tags) & set(entry.tags))), {"meaning": cosine})
            for entry, cosine in zip(self._entries, cosines, strict=True)
            if allowed is None or allowed(entry)
        ]
        return Matches(sorted(matches, key=lambda match: -match.similarity)[:k], self._threshold)
