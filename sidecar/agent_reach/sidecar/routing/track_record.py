"""A capability's recent outcomes, by query. A query is kept only as 64 bits of its vector."""

from __future__ import annotations

_MAX_DIFFERENT_BITS = 20
_MAX_CALLS = 32


class TrackRecord:
    __slots__ = ("_calls",)

    def __init__(self) -> None:
        self._calls: list[tuple[int, bool]] = []

    def add(self, sketch: int, *, succeeded: bool) -> None:
        self._calls = [*self._calls[1 - _MAX_CALLS :], (sketch, succeeded)]

    def with_similar(self, sketch: int) -> float:
        """From -1 if similar queries always failed to 1 if they always succeeded; near 0 with few."""
        similar = [ok for other, ok in self._calls if (other ^ sketch).bit_count() <= _MAX_DIFFERENT_BITS]
        return (2 * sum(similar) - len(similar)) / (len(similar) + 2)
