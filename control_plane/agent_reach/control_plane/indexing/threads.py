"""Each kind of slow work has its own threads, so that none can queue behind another."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class Threads:
    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)


LOADING = Threads("loading", 2)
EMBEDDING = Threads("embedding", 2)  # while the model changes, the old one still embeds
FITTING = Threads("fitting", 4)
SEARCHING = Threads("searching", 4)
