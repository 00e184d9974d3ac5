"""Buffers a stream's chunks between a connection and their reader."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable

from agent_reach.http.message import Stream


class Chunks(Stream):
    """A `Stream` fed by a connection. `on_taken` lets the connection apply backpressure."""

    def __init__(self, *, on_taken: Callable[[int], None], on_abandoned: Callable[[], None]) -> None:
        self.buffered = 0
        self._on_taken, self._on_abandoned = on_taken, on_abandoned
        self._chunks: deque[bytes] = deque()
        self._end: Exception | None = None
        self._reader: asyncio.Future[None] | None = None

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self.buffered += len(chunk)
        self._wake()

    def finish(self, error: Exception | None = None) -> None:
        """Ends the stream. The reader gets what is buffered first."""
        self._end = self._end or error or StopAsyncIteration()
        self._wake()

    async def __anext__(self) -> bytes:
        while not self._chunks:
            if self._end:
                raise self._end
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        chunk = b"".join(self._chunks)
        self._chunks.clear()
        self.buffered = 0
        if not self._end:
            self._on_taken(len(chunk))
        return chunk

    async def aclose(self) -> None:
        if not self._end:
            self.finish()
            self._on_abandoned()

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)
