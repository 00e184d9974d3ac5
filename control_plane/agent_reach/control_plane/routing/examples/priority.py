"""Gives searches priority over a request for examples, on a model that answers one request at a time."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from agent_reach.control_plane.routing.llm.completion import LlmError

T = TypeVar("T")


class ActiveSearches:
    """Knows when each unfinished search began. A search includes its request to the model."""

    def __init__(self) -> None:
        self._began: dict[object, float] = {}  # oldest first

    @contextlib.contextmanager
    def searching(self) -> Iterator[None]:
        self._began[search := object()] = time.monotonic()
        try:
            yield
        finally:
            del self._began[search]

    async def preempting(self, request: Coroutine[Any, Any, T], *, after: float) -> T:
        """Cancels `request` once a search has run beside it for `after` seconds, and raises `LlmError`."""
        task, left = asyncio.create_task(request), after
        try:
            while left > 0:
                if (await asyncio.wait([task], timeout=left))[0]:
                    return task.result()
                now = time.monotonic()
                left = next(iter(self._began.values()), now) + after - now
            raise LlmError("calls in words were waiting, and they go first")
        finally:
            task.cancel()
