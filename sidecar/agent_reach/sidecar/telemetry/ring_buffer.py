"""Keeps the latest encoded batches, up to a number of bytes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import takewhile

_OVERHEAD = 130  # of a batch's tuple, stamp and bytes object


class RingBuffer:
    def __init__(self, max_bytes: int) -> None:
        self.dropped_up_to = 0  # the stamp of the last batch that was dropped for lack of space
        self._batches: deque[tuple[int, bytes]] = deque()
        self._free = max_bytes

    def add(self, stamp: int, batch: bytes) -> None:
        self._batches.append((stamp, batch))
        self._free -= len(batch) + _OVERHEAD
        while self._free < 0:
            self.dropped_up_to = self._drop_oldest()

    def expire(self, before: int) -> None:
        while self._batches and self._batches[0][0] < before:
            self._drop_oldest()

    def after(self, stamp: int) -> Iterator[bytes]:
        """Newest first."""
        return (batch for _, batch in takewhile(lambda entry: entry[0] > stamp, reversed(self._batches)))

    def _drop_oldest(self) -> int:
        stamp, batch = self._batches.popleft()
        self._free += len(batch) + _OVERHEAD
        return stamp
