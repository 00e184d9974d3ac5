"""What a router answered, and the percentages that follow from it."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.routing.data import Query, Target

Figures = dict[str, float]
"""By name. One that a set cannot give is left out."""


class Answer(NamedTuple):
    ranked: Sequence[Target]
    """Best first, with refusal off."""
    selected: Target | None = None
    confident: bool = False


def ranking_figures(queries: Sequence[Query], answers: Sequence[Answer]) -> Figures:
    answerable = [(query, answer) for query, answer in zip(queries, answers, strict=True) if query.right]
    return _percentages(
        {
            name: [not query.right.isdisjoint(answer.ranked[:count]) for query, answer in answerable]
            for name, count in (("first", 1), ("in five", 5))
        }
    )


def decision_figures(queries: Sequence[Query], answers: Sequence[Answer]) -> Figures:
    """A confident choice for a query that nothing should get counts as wrong."""
    pairs = list(zip(queries, answers, strict=True))
    answerable = [(query, answer) for query, answer in pairs if query.right]
    return _percentages(
        {
            "routed right": [answer.selected in query.right for query, answer in answerable],
            "wrongly refused": [not answer.selected for _, answer in answerable],
            "out of scope, refused": [not answer.selected for query, answer in pairs if not query.right],
            "right when confident": [a.selected in q.right for q, a in pairs if a.selected and a.confident],
            "confident": [bool(answer.selected) and answer.confident for _, answer in answerable],
        }
    )


def _percentages(flags: dict[str, list[bool]]) -> Figures:
    return {name: 100 * sum(each) / len(each) for name, each in flags.items() if each}
