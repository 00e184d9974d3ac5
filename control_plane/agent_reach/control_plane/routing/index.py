"""Finds the capabilities that a request is most likely for: recall by faiss and by wording, then scoring."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import faiss
import numpy as np
import threadpoolctl
from numpy.typing import NDArray

from agent_reach.control_plane.routing import scoring
from agent_reach.control_plane.routing.background import MeaningSpace
from agent_reach.control_plane.routing.encoder import Encoder
from agent_reach.control_plane.routing.entry import Entry, texts_of
from agent_reach.control_plane.routing.lexical import LexicalIndex, terms_of
from agent_reach.control_plane.routing.precedents import Precedents
from agent_reach.control_plane.routing.profile import Profile
from agent_reach.control_plane.routing.sketch import sketch_of
from agent_reach.control_plane.routing.text import readings

__all__ = ["Entry", "Index", "Match", "Matches", "texts_of"]

_RIVALS = 20  # capabilities that are weighed against each other, whatever `k` is

_Texts = tuple[str, ...]
_Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Match:
    entry: Entry
    similarity: float
    """From 0 to 1. It rises with the sum of `parts`, and is at the threshold where that is 0."""
    parts: Mapping[str, float]
    """Points for `meaning`, `wording`, `contrast`, `fairness` and `tags`, and the `bar` as a negative."""


@dataclass(frozen=True)
class Matches:
    matches: list[Match]
    """Best first."""
    threshold: float
    """A match fits if its similarity is at least this."""
    sketch: int = 0
    """64 bits of the query's meaning. Similar requests differ in few of them."""


class Index:
    """Immutable, so it can be searched from any thread. Entries with the same texts share one row."""

    def __init__(
        self,
        encoder: Encoder,
        profiles: Mapping[_Texts, Profile],
        entries: Sequence[Sequence[Entry]],
        unwanted: Precedents,
    ) -> None:
        self._encoder = encoder
        self._space = MeaningSpace(encoder)
        self._profiles_by_texts = profiles
        self._profiles = list(profiles.values())
        self._entries = entries
        self._unwanted = unwanted
        self._nearness = np.array([scoring.expected_nearness(profile) for profile in self._profiles])
        self._lexical = LexicalIndex([profile.terms for profile in self._profiles])
        self._centroids = faiss.IndexFlatIP(encoder.dimension)
        if profiles:
            self._centroids.add(np.array([profile.centroid for profile in self._profiles]))

    @classmethod
    def build(
        cls,
        encoder: Encoder,
        entries: Sequence[Entry],
        vectors: Mapping[str, NDArray[np.float32]],
        previous: "Index | None" = None,
        unwanted: Sequence[str] = (),
    ) -> "Index":
        """`vectors` has the encoder's vector for each of `texts_of` each entry, and each of `unwanted`.

        `unwanted` are queries that nothing should match. `previous` saves work.
        """
        _use_one_blas_thread()
        grouped: dict[_Texts, list[Entry]] = {}
        for entry in entries:
            grouped.setdefault(tuple(texts_of(entry)), []).append(entry)
        known = previous._profiles_by_texts if previous and previous._encoder.name == encoder.name else {}
        space = MeaningSpace(encoder)
        profiles = {texts: known.get(texts) or Profile(texts, vectors, space) for texts in grouped}
        refused = [space.place([vectors[text]])[0] for text in unwanted]
        return cls(
            encoder,
            profiles,
            list(grouped.values()),
            Precedents(refused, [0] * len(refused), encoder.dimension),
        )

    def search(
        self, query: str, *, k: int, allowed: Callable[[Entry], bool] | None = None, tags: Sequence[str] = ()
    ) -> Matches:
        """The best `k` of the entries that are `allowed`, with those that have `tags` lifted."""
        wanted = frozenset(tags)
        rows = self._rows_where(allowed) if allowed else np.arange(len(self._profiles))
        if not len(rows):
            return Matches([], scoring.THRESHOLD)
        pools = [rows]
        if wanted:  # recalled apart, since the lift may be what brings them to the top
            pools.append(np.intersect1d(rows, self._rows_where(lambda entry: bool(wanted & set(entry.tags)))))

        texts = readings(query)
        if not texts:
            return Matches([], scoring.THRESHOLD)
        vectors = self._space.place(self._encoder.encode(texts))
        scored = [
            pair
            for text, vector in zip(texts, vectors, strict=True)
            for pair in self._score(text, vector, pools, k)
        ]
        matches: list[Match] = []
        # Each row keeps its best reading, which comes last.
        for row, parts in dict(sorted(scored, key=lambda pair: sum(pair[1].values()))).items():
            for entry in filter(allowed, self._entries[row]):
                lift = scoring.TAG_POINTS * len(wanted & set(entry.tags)) / max(len(wanted), 1)
                lifted = {**parts, "tags": lift}
                matches.append(Match(entry, scoring.similarity(lifted), lifted))
        matches.sort(key=lambda match: -match.similarity)
        return Matches(matches[:k], scoring.THRESHOLD, sketch_of(vectors[0]))

    def _rows_where(self, test: Callable[[Entry], bool]) -> _Rows:
        return np.flatnonzero([any(map(test, entries)) for entries in self._entries])

    def _score(
        self, text: str, query: NDArray[np.float32], pools: Sequence[_Rows], k: int
    ) -> list[tuple[int, dict[str, float]]]:
        """Scores the rows recalled from each pool. The first pool is all that may be chosen."""
        terms = terms_of([text])
        wording = self._lexical.cosines(terms)
        recalled = [row for pool in pools for row in self._recall(query, wording, pool, max(k, _RIVALS))]
        rivals = recalled[:_RIVALS]
        contrasts = scoring.contrasts(query, [self._profiles[row] for row in rivals])
        contrast = dict(zip(rivals, contrasts, strict=True))
        bar = {
            "bar": -scoring.bar(terms, self._nearness[pools[0]]) - 40 * self._unwanted.forces(query).get(0, 0)
        }
        return [
            (row, scoring.points(query, self._profiles[row], float(wording[row]), contrast.get(row, 0)) | bar)
            for row in recalled
        ]

    def _recall(
        self, query: NDArray[np.float32], wording: NDArray[np.float64], pool: _Rows, count: int
    ) -> list[int]:
        """The likeliest rows of `pool`, best first."""
        count = min(count, len(pool))
        if not count:
            return []
        selector = faiss.IDSelectorBatch(pool) if len(pool) < len(self._profiles) else None
        only_pool = faiss.SearchParameters(sel=selector)  # type: ignore[call-arg]
        _, nearest = self._centroids.search(query[None], min(2 * count, len(pool)), params=only_pool)
        rows = np.union1d(nearest[0], pool[np.argpartition(-wording[pool], count - 1)[:count]])
        rough = self._centroids.reconstruct_batch(rows) @ query + scoring.WORDING_IN_RECALL * wording[rows]
        best: list[int] = rows[np.argsort(-rough, kind="stable")[:count]].tolist()
        return best


@functools.cache
def _use_one_blas_thread() -> None:
    # The matrices are small, and an idle BLAS pool spins on the cores that the mesh needs.
    threadpoolctl.threadpool_limits(1, user_api="blas")
