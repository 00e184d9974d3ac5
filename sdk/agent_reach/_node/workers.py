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

from agent_reach.http.chunks import Chunks

JobResult = tuple[Any, BaseException | None]
Job = tuple[Callable[[], Any], Callable[[JobResult], None]]  # the work, and a callback for its result

_MAX_THREADS = 1024
_MAX_IDLE = 64
_MAX_BUFFERED = 64 * 1024


class Workers(ThreadPoolExecutor):
    """A thread pool that grows on demand. It is also the loop's default executor, which needs this base."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._all_done = threading.Condition(self._lock)
        self._started = self._unfinished = 0
        self._closing = False
        # These releases cannot start a thread once the main one has ended.
        if (3, 12) <= sys.version_info < (3, 12, 3):
            for _ in range(_MAX_IDLE):
                self._add_thread()

    async def run(self, function: Callable[[], Any]) -> Any:
        """Like `asyncio.to_thread`, at about half the cost."""
        return _unwrap(await self._begin(function))

    async def iterate(self, pieces: Generator[bytes, None, None]) -> AsyncGenerator[bytes, None]:
        """Steps `pieces` on one thread, since what it holds open may be tied to that.

        The thread runs a little ahead of the reader, so pieces that come fast are sent together.
        """
        loop = asyncio.get_running_loop()
        taken: SimpleQueue[int | None] = SimpleQueue()  # sizes; None once the reader has left
        chunks = Chunks(on_taken=taken.put, on_abandoned=partial(taken.put, None))

        def produce() -> None:
            buffered = 0
            with contextlib.closing(pieces):
                for chunk in pieces:
                    loop.call_soon_threadsafe(chunks.feed, chunk)
                    buffered += len(chunk)
                    while buffered > _MAX_BUFFERED or not taken.empty():
                        if (size := taken.get()) is None:
                            return
                        buffered -= size

        produced = self._begin(produce)
        produced.add_done_callback(lambda _: chunks.finish())
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield chunk
        _unwrap(produced.result())

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def work() -> Any:
            return function(*args, **kwargs) if future.set_running_or_notify_cancel() else None

        def report(result: JobResult) -> None:
            value, error = result
            if error is not None:
                future.set_exception(error)
            elif not future.cancelled():
                future.set_result(value)

        self._put((work, report))
        return future

    def close(self, grace: float) -> None:
        """Waits up to `grace` seconds for running jobs, then lets every thread go."""
        with self._lock:
            self._closing = True
            self._all_done.wait_for(lambda: not self._unfinished, grace)
            for _ in range(self._started):
                self._jobs.put(None)

    def _begin(self, function: Callable[[], Any]) -> asyncio.Future[JobResult]:
        result = asyncio.get_running_loop().create_future()
        self._put((partial(contextvars.copy_context().run, function), partial(_report_to_loop, result)))
        return result

    def _put(self, job: Job) -> None:
        with self._lock:
            self._unfinished += 1
            if self._started < min(self._unfinished, _MAX_THREADS):
                # If the system refuses another thread, the job waits for an existing one.
                with contextlib.suppress(RuntimeError):
                    self._add_thread()
        self._jobs.put(job)

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name="agent-reach-worker", daemon=True).start()
        self._started += 1

    def _work(self) -> None:
        # Each job runs in its own function call, so that an idle thread does not hold its last payload.
        while self._do(self._jobs.get()):
            pass

    def _do(self, job: Job | None) -> bool:
        """Runs one job, and returns whether this thread is still needed."""
        if job is None:
            return False
        work, report = job
        result: JobResult
        try:
            result = work(), None
        except BaseException as error:
            result = None, error
        with self._lock:
            self._unfinished -= 1
            if self._closing:
                self._all_done.notify_all()
            if not (needed := self._started - self._unfinished <= _MAX_IDLE):
                self._started -= 1
        report(result)  # last, or the loop that it wakes would wait for this thread to give up the GIL
        return needed


def _report_to_loop(future: asyncio.Future[JobResult], result: JobResult) -> None:
    with contextlib.suppress(RuntimeError):  # the node has stopped, and its loop is closed
        future.get_loop().call_soon_threadsafe(_deliver, future, result)


def _deliver(future: asyncio.Future[JobResult], result: JobResult) -> None:
    if not future.cancelled():
        future.set_result(result)


def _unwrap(result: JobResult) -> Any:
    value, error = result
    if error is not None:
        raise error
    return value
