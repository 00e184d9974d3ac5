"""Each kind of slow work has its own threads, so that none can queue behind another.

Tenants take turns at them, and none gets the last thread, so a quiet tenant does not wait for a busy one.
"""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class WorkerPool:
    def __init__(self, name: str, count: int, *, for_one_tenant: int | None = None) -> None:
        self._pool, self._count, self._share = ThreadPoolExecutor(count, name), count, for_one_tenant or count
        self._waiting: dict[str, dict[Future[Any], Callable[[], Any]]] = {}  # in the order of their turns
        self._running: Counter[str] = Counter()
        self._lock = threading.Lock()

    async def run(self, work: Callable[[], T], tenant: str = "") -> T:
        result: Future[T] = Future()
        with self._lock:
            self._waiting.setdefault(tenant, {})[result] = work
            self._dispatch()
        try:
            return await asyncio.wrap_future(result)
        finally:
            with self._lock:
                self._unqueue(tenant, result)

    def _dispatch(self) -> None:
        while self._running.total() < self._count:
            tenant = min(self._waiting, key=self._running.__getitem__, default=None)
            if tenant is None or self._running[tenant] >= self._share:
                return
            queue = self._waiting[tenant] = self._waiting.pop(tenant)
            result, work = next(iter(queue.items()))
            self._unqueue(tenant, result)
            if result.set_running_or_notify_cancel():
                self._running[tenant] += 1
                self._pool.submit(self._work, tenant, work, result)

    def _unqueue(self, tenant: str, result: Future[Any]) -> None:
        if self._waiting.get(tenant, {}).pop(result, None) and not self._waiting[tenant]:
            del self._waiting[tenant]

    def _work(self, tenant: str, work: Callable[[], T], result: Future[T]) -> None:
        """The turn ends here and not in `run`, since a caller that gives up does not free the thread."""
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        with self._lock:
            self._running -= Counter([tenant])
            self._dispatch()


LOADING = WorkerPool("loading", 2)
EMBEDDING = WorkerPool("embedding", 2)  # while the model changes, the old one still embeds
FITTING = WorkerPool("fitting", 4, for_one_tenant=3)
SEARCHING = WorkerPool("searching", 4, for_one_tenant=2)
