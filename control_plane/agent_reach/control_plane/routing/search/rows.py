"""Groups entries into the index's rows and gives each row its profile, reusing an earlier build's work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.search.background import MeaningSpace
from agent_reach.control_plane.routing.search.entry import Descriptions, Entry
from agent_reach.control_plane.routing.search.profile import Profile, Texts
from agent_reach.control_plane.routing.search.written import specific_examples, useful_examples

_MAX_COMPARED = 2000  # capabilities that a written example is checked against; the cost is their square

_RowKey = tuple[object, ...]  # all of an entry that is embedded, but for its agent's name


class Rows:
    """Entries that differ only in whose they are share a row, so that they tie."""

    def __init__(
        self,
        entries: Sequence[Entry],
        vectors: Mapping[str, NDArray[np.float32]],
        space: MeaningSpace,
        previous: "Rows | None",
    ) -> None:
        grouped: dict[_RowKey, list[Entry]] = defaultdict(list)
        for entry in entries:
            grouped[_key_of(entry)].append(entry)
        self.entries = list(grouped.values())
        self._texts: dict[Entry, Texts] = {}
        self._profiles: dict[Texts, Profile] = {}
        self._kept: dict[tuple[int, Descriptions, tuple[str, ...]], tuple[str, ...]] = {}

        def profile_of(texts: Texts) -> Profile:
            known = self._profiles.get(texts) or (previous and previous._profiles.get(texts))
            self._profiles[texts] = known or Profile(texts, vectors, space)
            return self._profiles[texts]

        firsts = [min(group, key=lambda entry: entry.agent) for group in self.entries]
        for entry in firsts:
            self._texts[entry] = (previous and previous._texts.get(entry)) or Texts(
                Descriptions.of(entry), tuple(sorted(set(entry.examples))), entry.feedback
            )
        declared = [self._texts[entry] for entry in firsts]
        self.profiles = [*map(profile_of, declared)]

        written = specific_examples(firsts)
        for rows in _comparison_groups(firsts) if any(written) else ():
            rivals = hash(frozenset(declared[row].descriptions for row in rows))
            descriptions = np.array([self.profiles[row].points[0] for row in rows])
            for place, row in enumerate(rows):
                if not written[row]:
                    continue
                texts = declared[row]
                key = rivals, texts.descriptions, written[row]
                if (kept := previous._kept.get(key) if previous else None) is None:
                    examples = space.place([vectors[text] for text in written[row]])
                    own = self.profiles[row].descriptions.astype(np.float32)
                    kept = tuple(written[row][n] for n in useful_examples(examples, own, descriptions, place))
                self._kept[key] = kept
                self.profiles[row] = profile_of(texts._replace(examples=texts.examples + kept))


def _key_of(entry: Entry) -> _RowKey:
    examples = frozenset(entry.examples), entry.written, entry.feedback
    context = entry.parameters, entry.required, entry.agent_description
    return entry.capability, entry.description, *context, *examples


def _comparison_groups(entries: Sequence[Entry]) -> Iterator[Sequence[int]]:
    """All rows together or, in a large registry, runs of them in which an agent's are neighbours."""
    rows = sorted(range(len(entries)), key=lambda row: (entries[row].namespace, entries[row].agent))
    for start in range(0, len(rows), _MAX_COMPARED):
        yield rows[start : start + _MAX_COMPARED]
