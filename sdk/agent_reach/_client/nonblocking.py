"""Performs operations on whichever event loop is running."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from typing import Any, TypeVar

from agent_reach._client.operations import CONNECT_SECONDS, Operation, SidecarEndpoint
from agent_reach._client.streams import StreamReader
from agent_reach.errors import TooLarge
from agent_reach.http.client import Pool, ReplyLost
from agent_reach.http.message import Received

T = TypeVar("T")

_REPLY_ERRORS = (ReplyLost, TooLarge, asyncio.TimeoutError)


class LoopPools:
    """A connection belongs to one loop, and one client may serve both a node's handlers and the main loop."""

    def __init__(self, sidecar: SidecarEndpoint) -> None:
        self._sidecar = sidecar
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}

    async def perform(self, operation: Operation[T]) -> T:
        reply = await self._exchange(operation)
        if reply.stream:
            await reply.stream.aclose()
        return operation.read(reply)

    async def stream(self, operation: Operation[Any], reader: StreamReader) -> AsyncGenerator[Any, None]:
        reply = await self._exchange(operation)
        reader.begin(operation, reply, streaming=reply.stream is not None)
        assert reply.stream
        async with contextlib.aclosing(reply.stream) as chunks:
            try:
                while chunk := await _within(operation.timeout, anext(chunks, b"")):
                    for value in reader.values(chunk):
                        yield value
            except _REPLY_ERRORS as error:
                raise self._sidecar.reply_error(error) from None

    def close(self) -> None:
        pools, self._pools = self._pools, {}
        for loop, pool in pools.items():
            with contextlib.suppress(RuntimeError):  # that loop is closed
                loop.call_soon_threadsafe(pool.close)

    async def _exchange(self, operation: Operation[Any]) -> Received:
        loop = asyncio.get_running_loop()
        if (pool := self._pools.get(loop)) is None:
            pool = Pool(self._sidecar.url)
            self._pools = {other: kept for other, kept in self._pools.items() if not other.is_closed()} | {
                loop: pool
            }
        try:
            connection = pool.take_idle() or await pool.connect(CONNECT_SECONDS)
        except (OSError, asyncio.TimeoutError) as error:
            raise self._sidecar.connect_error(error) from None
        # A timer costs a fraction of the task that `wait_for` makes.
        timer = loop.call_later(operation.timeout, connection.give_up) if operation.timeout else None
        try:
            return await connection.exchange(self._sidecar.head(operation), operation.body)
        except _REPLY_ERRORS as error:
            raise self._sidecar.reply_error(error) from None
        finally:
            if timer:
                timer.cancel()


def _within(seconds: float | None, work: Awaitable[T]) -> Awaitable[T]:
    return work if seconds is None else asyncio.wait_for(work, seconds)
