"""Threads for synchronous handlers.

The standard pool has a few threads for each core, so slow calls would hold up others, and it keeps the
process from exiting while one hangs. This one grows with the calls in flight, which the sidecar bounds.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

Job = Callable[[], None]
Outcome = tuple[Any, BaseException | None]

_MAX_THREADS = 1024
_MAX_IDLE = 64
_END = object()


class Workers(ThreadPoolExecutor):
    """Also the node's default executor, so `asyncio.to_thread` has as much room. asyncio wants this base."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._all_done = threading.Condition(self._lock)
        self._started = self._unfinished = 0
        # These releases cannot start a thread once the main one has ended.
        if (3, 12) <= sys.version_info < (3, 12, 3):
            for _ in range(_MAX_IDLE):
                self._add_thread()

    async def run(self, function: Callable[[], Any]) -> Any:
        """Like `asyncio.to_thread`, at about half the cost."""
        outcome = asyncio.get_running_loop().create_future()
        self._put(partial(contextvars.copy_context().run, _settle, outcome, function))
        return _unwrap(await outcome)

    async def iterate(self, generator: Generator[Any, Any, Any]) -> AsyncGenerator[Any, None]:
        """Steps `generator` on demand, and on one thread, since what it holds open may be tied to that."""
        wanted: SimpleQueue[asyncio.Future[Outcome] | None] = SimpleQueue()

        def serve() -> None:
            with contextlib.closing(generator):
                while outcome := wanted.get():
                    _settle(outcome, partial(next, generator, _END))

        self.submit(contextvars.copy_context().run, serve)
        try:
            while True:
                wanted.put(outcome := asyncio.get_running_loop().create_future())
                if (item := _unwrap(await outcome)) is _END:
                    return
                yield item
        finally:
            wanted.put(None)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self._put(job)
        return future

    def close(self, grace: float) -> None:
        """Waits up to `grace` seconds for running jobs, then lets every thread go."""
        with self._lock:
            self._all_done.wait_for(lambda: not self._unfinished, grace)
            for _ in range(self._started):
                self._jobs.put(None)

    def _put(self, job: Job) -> None:
        with self._lock:
            self._unfinished += 1
            if self._started < min(self._unfinished, _MAX_THREADS):
                # Where the system gives no more threads, the job waits for one that there is.
                with contextlib.suppress(RuntimeError):
                    self._add_thread()
        self._jobs.put(job)

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name="agent-reach-worker", daemon=True).start()
        self._started += 1

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # or an idle thread would hold its last payload
            with self._lock:
                self._unfinished -= 1
                if not self._unfinished:
                    self._all_done.notify_all()
                if self._started - self._unfinished > _MAX_IDLE:
                    self._started -= 1
                    return


def _settle(future: asyncio.Future[Outcome], function: Callable[[], Any]) -> None:
    outcome: Outcome
    try:
        outcome = function(), None
    except BaseException as error:
        outcome = None, error
    with contextlib.suppress(RuntimeError):  # the node has stopped, and its loop is closed
        future.get_loop().call_soon_threadsafe(_deliver, future, outcome)


def _deliver(future: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not future.cancelled():
        future.set_result(outcome)


def _unwrap(outcome: Outcome) -> Any:
    value, error = outcome
    if error is not None:
        raise error
    return value
