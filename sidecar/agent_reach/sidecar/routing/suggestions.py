"""Narrows any number of names to the few hundred that a mistyped name is most likely to mean."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Collection, Iterator
from itertools import islice

_MAX_EACH_WAY = 200


def _reversed(name: str) -> str:
    return name.casefold()[::-1]


class Suggestions:
    """A typo leaves a name's start or its end intact, so it sorts near the name in one of two orders."""

    def __init__(self, names: Collection[str]) -> None:
        keys: tuple[Callable[[str], str], ...] = str.casefold, _reversed
        self._orders = [(key, sorted(names, key=key)) for key in keys]

    def around(self, typo: str, is_visible: Callable[[str], object]) -> Iterator[str]:
        """Names that are not visible take no place, so they cannot be inferred from what is missing."""
        for key, names in self._orders:
            middle = bisect(names, key(typo), key=key)
            for places in (range(middle, len(names)), reversed(range(middle))):
                yield from islice(filter(is_visible, map(names.__getitem__, places)), _MAX_EACH_WAY)
