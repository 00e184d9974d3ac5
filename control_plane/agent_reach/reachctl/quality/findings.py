"""Finds faults in how capabilities are written, by routing their own texts through the real index."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from agent_reach._servers.model.policy import Policy
from agent_reach._servers.model.ranking import POINTS_PER_LOGIT
from agent_reach.control_plane.routing.embedding.interface import Encoder
from agent_reach.control_plane.routing.search.entry import Entry, texts_of
from agent_reach.control_plane.routing.search.index import Index
from agent_reach.model.agent import Agent
from agent_reach.reachctl.output import with_progress
from agent_reach.reachctl.quality.vagueness import specific_words

# Calibrated on public sets; see docs/status.md.
_MIN_WORDS = 2
_MIN_EXAMPLES = 3  # from here on they, more than the description, define a capability
_MAX_LIKENESS = 0.36  # how well two descriptions match each other, relative to matching themselves
_LIKENESS_RISE, _LARGE_MESH = 0.08, 200  # in a larger mesh, some capabilities are alike by chance
_MAX_MIXED_SHARE = 0.3  # the share of two capabilities' examples that go to the other one
_MAX_STRAY_LEAD = 6.0  # the points by which another capability beats an example's own
_FOLDS = 5
_TOP_K = 20
_BATCH = 32


class LintFinding(Struct):
    kind: Literal["vague", "confusable", "stray_example"]
    capabilities: list[str]
    problem: str
    advice: str
    likeness: float | None = None
    """Of a confusable pair: 1 for the same description."""


def entries_of(agents: Iterable[Agent]) -> list[Entry]:
    """One entry for each capability, with identical replicas merged."""
    entries = (
        replace(Entry.of(agent, capability), namespace=agent.namespace or "default", tags=())
        for agent in agents
        for capability in agent.capabilities
    )
    return list(dict.fromkeys(entries))


def find_faults(entries: Sequence[Entry], encoder: Encoder, policy: Policy) -> list[LintFinding]:
    """A capability is compared with those that a caller in its namespace may see."""
    cached = _CachingEncoder(encoder)
    texts = list(dict.fromkeys(text for entry in entries for text in texts_of(entry)))
    batches = range(0, len(texts), _BATCH)
    for start in with_progress(batches, "Embedding", len(batches)):
        cached.encode(texts[start : start + _BATCH])

    namespaces = dict.fromkeys(entry.namespace for entry in entries)
    views = {
        tuple(_distinct(e for e in entries if policy.allows(namespace, e.namespace, e.capability)))
        for namespace in namespaces
    }
    found = [*filter(None, map(_vague, _distinct(entries)))]
    for view in sorted(views, key=repr):
        crossings, strays = _route_examples(view, cached)
        found += [*_confusable(view, cached, crossings), *strays]
    if len(namespaces) == 1:
        prefix = f"{entries[0].namespace}/"
        for finding in found:
            finding.capabilities = [name.removeprefix(prefix) for name in finding.capabilities]
    return list(
        {(f.kind, *f.capabilities, f.problem if f.kind == "stray_example" else ""): f for f in found}.values()
    )


class _CachingEncoder:
    """Embeds each text once, although it is both indexed and searched for."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self.name, self.dimension = encoder, encoder.name, encoder.dimension
        self._vectors: dict[str, NDArray[np.float32]] = {}

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if new := [text for text in texts if text not in self._vectors]:
            self._vectors.update(zip(new, self._encoder.encode(new), strict=True))
        return np.array([self._vectors[text] for text in texts])

    def index(self, entries: Sequence[Entry], previous: Index | None = None) -> Index:
        return Index.build(self, entries, self._vectors, previous)


def _distinct(entries: Iterable[Entry]) -> list[Entry]:
    """Keeps one entry where several agents offer an identical capability."""
    return list({(e.capability, e.description, e.examples): e for e in entries}.values())


def _vague(entry: Entry) -> LintFinding | None:
    if len(specific_words(entry.description)) >= _MIN_WORDS or _has_enough_examples(entry):
        return None
    return LintFinding(
        "vague",
        [_name(entry)],
        f'"{entry.description}" says too little of what it does.',
        "Name the action and what it acts on, in the words of a request, "
        f"and give at least {_MIN_EXAMPLES} `examples`.",
    )


def _confusable(
    entries: Sequence[Entry], encoder: _CachingEncoder, crossings: Counter[frozenset[Entry]]
) -> Iterator[LintFinding]:
    described = {replace(entry, examples=()): entry for entry in entries}
    index = encoder.index(list(described))
    fits = {
        entry: {described[other]: points for other, points in _points(index, entry.description).items()}
        for entry in with_progress(described.values(), "Comparing", len(described))
    }

    def likeness(one: Entry, other: Entry) -> float:
        own = fits[one].get(one, 0) + fits[other].get(other, 0)
        return (fits[one].get(other, 0) + fits[other].get(one, 0)) / own if own > 0 else 0

    # Only each one's closest match, so that a family of n capabilities is not n² findings.
    pairs = {}
    too_alike = _MAX_LIKENESS + _LIKENESS_RISE * math.log(max(len(entries) / _LARGE_MESH, 1))
    for one in fits:
        # Capabilities that share a name do the same job on purpose.
        rivals = (
            o for o in fits[one] if o.capability != one.capability and not _distinguishable(one, o, crossings)
        )
        alike, other = max(
            ((likeness(one, o), o) for o in rivals), key=lambda pair: pair[0], default=(0, one)
        )
        if alike >= too_alike:
            pairs[tuple(sorted((one, other), key=_name))] = alike
    for one, other in sorted(pairs, key=lambda pair: -pairs[pair]):
        lacking = " and ".join(entry.capability for entry in (one, other) if not _has_enough_examples(entry))
        examples = f"give {lacking} at least {_MIN_EXAMPLES} `examples`" if lacking else "choose examples"
        yield LintFinding(
            "confusable",
            [_name(one), _name(other)],
            f'A request for one also fits the other: "{one.description}" and "{other.description}".',
            f"Say in each description what only it does, and {examples} that show the difference. "
            "If they do one job, give them one name.",
            likeness=round(pairs[one, other], 2),
        )


def _distinguishable(one: Entry, other: Entry, crossings: Counter[frozenset[Entry]]) -> bool:
    mixed = crossings[frozenset((one, other))] >= _MAX_MIXED_SHARE * len(one.examples + other.examples)
    return _has_enough_examples(one) and _has_enough_examples(other) and not mixed


def _route_examples(
    entries: Sequence[Entry], encoder: _CachingEncoder
) -> tuple[Counter[frozenset[Entry]], list[LintFinding]]:
    """How many examples cross between each pair, and those that clearly belong elsewhere."""
    crossings: Counter[frozenset[Entry]] = Counter()
    strays = []
    total = sum(len(entry.examples) for entry in entries)
    for entry, example, points in with_progress(_held_out(entries, encoder), "Routing examples", total):
        best = max(points, key=points.__getitem__, default=entry)
        if best.capability == entry.capability:
            continue
        crossings[frozenset((entry, best))] += 1
        lead = points[best] - points.get(entry, min(points.values()))
        if example in best.examples or (points[best] > 0 and lead >= _MAX_STRAY_LEAD):
            strays.append(
                LintFinding(
                    "stray_example",
                    [_name(entry), _name(best)],
                    f'"{example}" is an example of {entry.capability}, '
                    f"but reads as a request for {best.capability}.",
                    f"Keep it only where it belongs. If that is {entry.capability}, "
                    "say so in the description, or add another example like it.",
                )
            )
    return crossings, strays


def _held_out(
    entries: Sequence[Entry], encoder: _CachingEncoder
) -> Iterator[tuple[Entry, str, dict[Entry, float]]]:
    """Routes each example while its own capability lacks it: otherwise it would only find itself."""
    index = None
    owners = Counter(example for entry in entries for example in set(entry.examples))
    for fold in range(min(_FOLDS, max(len(entry.examples) for entry in entries))):
        held = {entry: entry.examples[fold::_FOLDS] for entry in entries}
        # One that several capabilities share stays in, so that it finds the others.
        without = {
            replace(entry, examples=tuple(e for e in entry.examples if e not in out or owners[e] > 1)): entry
            for entry, out in held.items()
        }
        index = encoder.index(list(without), index)
        for entry, examples in held.items():
            for example in examples:
                yield entry, example, {without[e]: points for e, points in _points(index, example).items()}


def _points(index: Index, text: str) -> dict[Entry, float]:
    """For the likeliest capabilities, the points by which each clears the threshold."""
    found = index.search(text, k=_TOP_K)
    return {
        m.entry: POINTS_PER_LOGIT * (_logit(m.similarity) - _logit(found.threshold)) for m in found.matches
    }


def _logit(similarity: float) -> float:
    return math.log(similarity / (1 - similarity))


def _has_enough_examples(entry: Entry) -> bool:
    return len(set(entry.examples)) >= _MIN_EXAMPLES


def _name(entry: Entry) -> str:
    return f"{entry.namespace}/{entry.agent}/{entry.capability}"
