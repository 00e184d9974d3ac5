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

Outcome = tuple[Any, BaseException | None]
Job = tuple[Callable[[], Any], Callable[[Outcome], None]]  # the work, and who is told of its outcome

_MAX_THREADS = 1024
_MAX_IDLE = 64
_MAX_AHEAD = 64 * 1024


class Workers(ThreadPoolExecutor):
    """Also the node's default executor, so `asyncio.to_thread` has as much room. asyncio wants this base."""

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
            ahead = 0
            with contextlib.closing(pieces):
                for piece in pieces:
                    loop.call_soon_threadsafe(chunks.feed, piece)
                    ahead += len(piece)
                    while ahead > _MAX_AHEAD or not taken.empty():
                        if (size := taken.get()) is None:
                            return
                        ahead -= size

        produced = self._begin(produce)
        produced.add_done_callback(lambda _: chunks.finish())
        async with contextlib.aclosing(chunks):
            async for piece in chunks:
                yield piece
        _unwrap(produced.result())

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def work() -> Any:
            return function(*args, **kwargs) if future.set_running_or_notify_cancel() else None

        def report(outcome: Outcome) -> None:
            value, error = outcome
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

    def _begin(self, function: Callable[[], Any]) -> asyncio.Future[Outcome]:
        outcome = asyncio.get_running_loop().create_future()
        self._put((partial(contextvars.copy_context().run, function), partial(_report_to_loop, outcome)))
        return outcome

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
        # Each job is a call of its own, or an idle thread would hold its last payload.
        while self._do(self._jobs.get()):
            pass

    def _do(self, job: Job | None) -> bool:
        """Returns whether this thread is still wanted."""
        if job is None:
            return False
        work, report = job
        outcome: Outcome
        try:
            outcome = work(), None
        except BaseException as error:
            outcome = None, error
        with self._lock:
            self._unfinished -= 1
            if self._closing:
                self._all_done.notify_all()
            if not (wanted := self._started - self._unfinished <= _MAX_IDLE):
                self._started -= 1
        report(outcome)  # last, or the loop that it wakes would wait for this thread to give up the GIL
        return wanted


def _report_to_loop(future: asyncio.Future[Outcome], outcome: Outcome) -> None:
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
