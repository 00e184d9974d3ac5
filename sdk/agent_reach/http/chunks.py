"""Hands a stream's pieces from a connection to whoever reads them."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable


class Chunks:
    """A `Stream` fed by a connection. `on_taken` lets the connection hold back until the reader keeps up."""

    def __init__(self, *, on_taken: Callable[[int], None], on_abandoned: Callable[[], None]) -> None:
        self.buffered = 0
        self._on_taken, self._on_abandoned = on_taken, on_abandoned
        self._pieces: deque[bytes] = deque()
        self._end: Exception | None = None
        self._reader: asyncio.Future[None] | None = None

    def feed(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.buffered += len(piece)
        self._wake()

    def finish(self, error: Exception | None = None) -> None:
        """Ends the stream. The reader gets what is buffered first."""
        self._end = self._end or error or StopAsyncIteration()
        self._wake()

    def __aiter__(self) -> Chunks:
        return self

    async def __anext__(self) -> bytes:
        while not self._pieces:
            if self._end:
                raise self._end
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        piece = b"".join(self._pieces)
        self._pieces.clear()
        self.buffered = 0
        if not self._end:
            self._on_taken(len(piece))
        return piece

    async def aclose(self) -> None:
        if not self._end:
            self.finish()
            self._on_abandoned()

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)
