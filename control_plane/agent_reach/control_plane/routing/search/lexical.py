"""TF-IDF over character n-grams: it knows the product names and jargon that a model does not."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import unit
from agent_reach.control_plane.routing.search.background import REQUESTS
from agent_reach.control_plane.routing.text import in_words, tidy

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUNS = re.compile(f"([{_CJK}]+)|([^\\W_{_CJK}]+)")


class Terms(NamedTuple):
    keys: NDArray[np.int64]  # hashes, good only in this process
    counts: NDArray[np.float32]


def terms_of(texts: Iterable[str]) -> Terms:
    counts = Counter(hash(gram) for text in texts for gram in _grams(text))
    return Terms(np.fromiter(counts, np.int64), np.fromiter(counts.values(), np.float32))


def mentions(query: Terms, label: str) -> bool:
    """Whether the query has every word of a name or tag."""
    wanted = _keys_of(label)
    return bool(wanted) and wanted <= set(query.keys.tolist())


@functools.lru_cache(4096)
def _keys_of(label: str) -> frozenset[int]:
    return frozenset(map(hash, _grams(in_words(label))))


def _grams(text: str) -> Iterator[str]:
    for characters, word in _RUNS.findall(tidy(text).lower()):
        run, sizes = (characters, (1, 2)) if characters else (f" {word} ", (3, 4, 5))
        yield from (run[start : start + size] for size in sizes for start in range(len(run) - size + 1))


# Counted as documents, so that "can you" is known to be common even among three capabilities.
_BACKGROUND = [terms_of([request]) for request in REQUESTS]


class LexicalIndex:
    def __init__(self, documents: Sequence[Terms]) -> None:
        self._size = len(documents)
        documents = [*documents, *_BACKGROUND]
        keys = np.concatenate([document.keys for document in documents])
        order = np.argsort(keys)
        self._keys, self._frequencies = np.unique(keys[order], return_counts=True)
        self._starts = np.cumsum(self._frequencies) - self._frequencies
        # The postings, term after term: which document, and the term's weight in it.
        sizes = [len(document.keys) for document in documents]
        self._documents = np.repeat(np.arange(len(documents), dtype=np.int32), sizes)[order]
        counts = np.concatenate([document.counts for document in documents])[order]
        weights = self._weigh(counts, np.repeat(self._frequencies, self._frequencies))
        lengths = np.sqrt(np.bincount(self._documents, weights**2))
        self._weights = (weights / lengths[self._documents]).astype(np.float32)

    def cosines(self, query: Terms) -> NDArray[np.float64]:
        """The query's cosine with each document."""
        terms = np.searchsorted(self._keys, query.keys).clip(max=len(self._keys) - 1)
        frequencies = np.where(self._keys[terms] == query.keys, self._frequencies[terms], 0)
        weights = np.repeat(unit(self._weigh(query.counts, frequencies)), frequencies)
        taken_before = np.cumsum(frequencies) - frequencies
        postings = np.repeat(self._starts[terms] - taken_before, frequencies) + np.arange(len(weights))
        sums = np.bincount(self._documents[postings], self._weights[postings] * weights, self._size)
        return sums[: self._size].astype(np.float64)

    def _weigh(self, counts: NDArray[np.float32], frequencies: NDArray[np.intp]) -> NDArray[np.float32]:
        rarity = 1 + np.log((1 + self._size + len(_BACKGROUND)) / (1 + frequencies), dtype=np.float32)
        weights: NDArray[np.float32] = (1 + np.log(counts)) * rarity
        return weights
