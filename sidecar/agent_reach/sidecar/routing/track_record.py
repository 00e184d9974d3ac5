"""How a capability did with requests like a new one. A request is kept only as 64 bits of its vector."""

from __future__ import annotations

_SIMILAR_BITS = 20
_KEPT_CALLS = 32


class TrackRecord:
    __slots__ = ("_calls",)

    def __init__(self) -> None:
        self._calls: list[tuple[int, bool]] = []

    def add(self, sketch: int, *, succeeded: bool) -> None:
        self._calls = [*self._calls[1 - _KEPT_CALLS :], (sketch, succeeded)]

    def with_similar(self, sketch: int) -> float:
        """From -1 for always failing to 1 for always succeeding, and near 0 with little to go on."""
        similar = [ok for other, ok in self._calls if (other ^ sketch).bit_count() <= _SIMILAR_BITS]
        return (2 * sum(similar) - len(similar)) / (len(similar) + 2)
