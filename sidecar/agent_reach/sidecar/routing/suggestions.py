"""Narrows any number of names to the few hundred that a slip may have been made in."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Collection, Iterator
from itertools import islice

_EACH_WAY = 200


def _backwards(name: str) -> str:
    return name.casefold()[::-1]


class Suggestions:
    """A slip leaves a name's start or its end intact, so it sorts near the name in one of two orders."""

    def __init__(self, names: Collection[str]) -> None:
        keys: tuple[Callable[[str], str], ...] = str.casefold, _backwards
        self._orders = [(key, sorted(names, key=key)) for key in keys]

    def around(self, slip: str, is_visible: Callable[[str], object]) -> Iterator[str]:
        """Names that are not visible take no place, so they cannot be inferred from what is missing."""
        for key, names in self._orders:
            middle = bisect(names, key(slip), key=key)
            for places in (range(middle, len(names)), reversed(range(middle))):
                yield from islice(filter(is_visible, map(names.__getitem__, places)), _EACH_WAY)
