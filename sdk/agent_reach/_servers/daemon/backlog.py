"""A bounded queue that a background thread drains. Items are dropped when it is full."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_PAUSE_SECONDS = 0.05  # each time the thread wakes, it takes the GIL from the event loop


class Backlog(Generic[T]):
    """Calls `handle` with the items that have gathered, and the number dropped since its last call."""

    def __init__(self, name: str, handle: Callable[[list[T], int], None], max_items: int) -> None:
        self._handle, self._max_items = handle, max_items
        self._items: list[T] = []
        self._dropped, self._closed = 0, threading.Event()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def add(self, items: list[T]) -> None:
        with self._changed:
            taken = items[: self._max_items - len(self._items)]
            self._items += taken
            self._dropped += len(items) - len(taken)
            self._changed.notify()

    def close(self, seconds: float) -> None:
        """Waits at most `seconds` for what is left."""
        with self._changed:
            self._closed.set()
            self._changed.notify()
        self._thread.join(seconds)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._closed.is_set())
                items, dropped, self._items, self._dropped = self._items, self._dropped, [], 0
            if not items:
                return
            self._handle(items, dropped)
            self._closed.wait(_PAUSE_SECONDS)
