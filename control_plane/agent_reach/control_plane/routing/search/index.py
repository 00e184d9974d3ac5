"""Finds the capabilities that a request is most likely for: recall by faiss and by wording, then scoring."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import faiss
import numpy as np
import threadpoolctl
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import Encoder
from agent_reach.control_plane.routing.search import feedback_overrides, scoring
from agent_reach.control_plane.routing.search.agent_topics import AgentTopics
from agent_reach.control_plane.routing.search.background import MeaningSpace
from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.control_plane.routing.search.feedback_overrides import NOWHERE, FeedbackOverrides
from agent_reach.control_plane.routing.search.lexical import LexicalIndex, Terms, mentions, terms_of
from agent_reach.control_plane.routing.search.opposites import actions_in, directions
from agent_reach.control_plane.routing.search.profile import Profile
from agent_reach.control_plane.routing.search.rows import Rows
from agent_reach.control_plane.routing.search.sketch import sketch_of
from agent_reach.control_plane.routing.search.values import count_values
from agent_reach.control_plane.routing.text import readings

_RIVALS = 20  # capabilities that are weighed against each other, whatever `k` is

_Scores = dict[int, dict[str, float]]  # each row's parts
_Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Match:
    entry: Entry
    similarity: float
    """From 0 to 1. It rises with the sum of `parts`, and is at the threshold where that is 0."""
    parts: Mapping[str, float]
    """Points for each kind of evidence, less the `bar`. docs/reference/routing.md lists them."""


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

    def __init__(self, encoder: Encoder, rows: Rows, unwanted: Mapping[str, NDArray[np.float32]]) -> None:
        self._encoder = encoder
        self._space = MeaningSpace(encoder)
        self._rows, self._profiles, self._entries = rows, rows.profiles, rows.entries
        self._topics = AgentTopics(rows)
        rulings = [(text, point, NOWHERE) for text, point in unwanted.items()]
        for row, profile in enumerate(self._profiles):
            rulings += [(text, point, row) for text, point in profile.rulings.items()]
        self._overrides = FeedbackOverrides(rulings)
        self._nearness = np.array([scoring.expected_nearness(profile) for profile in self._profiles])
        self._detail = np.array([profile.detail for profile in self._profiles])
        self._lexical = LexicalIndex([profile.terms for profile in self._profiles])
        self._headings = LexicalIndex([profile.heading_terms for profile in self._profiles])
        self._centroids = faiss.IndexFlatIP(encoder.dimension)
        centroids = np.array([p.centroid for p in self._profiles], np.float32).reshape(-1, encoder.dimension)
        self._centroids.add(centroids)
        self._crowding = scoring.crowding(centroids).tolist()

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
        space = MeaningSpace(encoder)
        known = previous._rows if previous and previous._encoder.name == encoder.name else None
        refused = {text: space.place([vectors[text]])[0] for text in unwanted}
        return cls(encoder, Rows(entries, vectors, space, known), refused)

    def search(
        self, query: str, *, k: int, allowed: Callable[[Entry], bool] | None = None, tags: Sequence[str] = ()
    ) -> Matches:
        """The best `k` of the entries that are `allowed`, with those that have `tags` lifted."""
        wanted = frozenset(tags)
        rows = self._rows_where(allowed) if allowed else np.arange(len(self._profiles))
        texts = readings(query)
        if not len(rows) or not texts:
            return Matches([], scoring.THRESHOLD)
        pools = [rows]
        if wanted:  # recalled apart, since the lift may be what brings them to the top
            pools.append(np.intersect1d(rows, self._rows_where(lambda entry: bool(wanted & set(entry.tags)))))

        points = self._space.place(self._encoder.encode(texts))
        scores = self._score_with_feedback(texts, points, pools, k)
        terms = terms_of(texts[:1])
        matches: list[Match] = []
        for row, parts in scores.items():
            for entry in filter(allowed, self._entries[row]):
                lifted = {**parts, "tags": _tag_points(entry, self._profiles[row], wanted, terms)}
                matches.append(Match(entry, scoring.similarity(lifted), lifted))
        matches.sort(key=lambda match: -match.similarity)
        return Matches(matches[:k], scoring.THRESHOLD, sketch_of(points[0]))

    def _rows_where(self, test: Callable[[Entry], bool]) -> _Rows:
        return np.flatnonzero([any(map(test, entries)) for entries in self._entries])

    def _score_with_feedback(
        self, texts: Sequence[str], points: NDArray[np.float32], pools: Sequence[_Rows], k: int
    ) -> _Scores:
        """`texts` are the query's readings, and `points` their vectors."""
        override = self._overrides.nearest(points[0], pools[0])
        if not override:
            return self._score(texts, points, pools, k)
        pools = [*pools, np.array(sorted(override.rows - {NOWHERE}), np.intp)]
        scores = self._score(texts, points, pools, k)

        ruled_texts = readings(override.text)
        ruled_points = override.point[None]
        if ruled_texts[1:]:
            ruled_points = np.vstack([ruled_points, self._space.place(self._encoder.encode(ruled_texts[1:]))])
        # Two requests about one pasted document are alike only if their own sentences are too.
        likeness = min(float(ours @ theirs) for ours, theirs in zip(points, ruled_points, strict=False))
        rivals = [self._profiles[row] for row in list(scores)[:_RIVALS] if row not in override.rows]
        force = feedback_overrides.force(
            likeness, max((float((r.points @ points[0]).max()) for r in rivals), default=0)
        )
        if not force:
            return scores
        ruled_scores = self._score(ruled_texts, ruled_points, pools, max(k, len(override.rows)))
        lifts = feedback_overrides.corrections(
            override.rows, {row: sum(p.values()) for row, p in ruled_scores.items()}, likeness
        )
        for row, parts in scores.items():
            if lift := lifts.get(row, lifts.get(NOWHERE)):
                parts["feedback"] = force * lift
        return scores

    def _score(
        self, texts: Sequence[str], points: NDArray[np.float32], pools: Sequence[_Rows], k: int
    ) -> _Scores:
        """The rows recalled from each pool, by their best reading. Only the first pool may be chosen."""
        scores: _Scores = {}
        values = count_values(texts[0])
        for text, query in zip(texts, points, strict=True):
            terms = terms_of([text])
            # A long description dilutes its own words, so its heading is also matched alone.
            wording = np.maximum(self._lexical.cosines(terms), self._headings.cosines(terms))
            recalled = [row for pool in pools for row in self._recall(query, wording, pool, max(k, _RIVALS))]
            rivals = recalled[: min(_RIVALS, len(pools[0]))]
            contrasts = scoring.contrasts(query, [self._profiles[row] for row in rivals])
            contrast = dict(zip(rivals, contrasts, strict=True))
            lags = self._topics.lags(query, recalled, rivals)
            direction = directions(actions_in(text), [self._profiles[row].actions for row in rivals])
            bar = -scoring.bar(terms, self._nearness[pools[0]], self._detail[pools[0]])
            for row in recalled:
                profile = self._profiles[row]
                signals = scoring.Signals(
                    wording=float(wording[row]),
                    contrast=contrast.get(row, 0),
                    crowding=self._crowding[row],
                    agent_lag=lags[row],
                    direction=direction(profile.actions),
                    lacks_values=values < self._entries[row][0].required,
                )
                parts = scoring.points(query, profile, signals) | {"bar": bar}
                if row not in scores or sum(parts.values()) > sum(scores[row].values()):
                    scores[row] = parts
        return scores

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


def _tag_points(entry: Entry, profile: Profile, wanted: frozenset[str], query: Terms) -> float:
    """For the tags that the call asks for, or for a query that names the agent or one of the tags."""
    asked = scoring.TAG_POINTS * len(wanted & set(entry.tags)) / max(len(wanted), 1)
    # A word of the capability's own texts has been counted, and says nothing of which agent is meant.
    named = any(
        mentions(query, label) and not mentions(profile.terms, label) for label in (entry.agent, *entry.tags)
    )
    return max(asked, scoring.MENTION_POINTS * named)


@functools.cache
def _use_one_blas_thread() -> None:
    # The matrices are small, and an idle BLAS pool spins on the cores that the mesh needs.
    threadpoolctl.threadpool_limits(1, user_api="blas")
