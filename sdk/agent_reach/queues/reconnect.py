"""Keeps a connection to a broker, and makes another whenever it is lost."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import random
from collections.abc import Callable, Coroutine
from typing import Any

from agent_reach.errors import InvalidRequest
from agent_reach.queues.connection import BrokerError, Connection, Login
from agent_reach.queues.wire import BrokerEndpoint, Message

log = logging.getLogger("agent_reach")

_RETRY_SECONDS = 0.5


class Reconnector:
    """Holds the current connection. `prepare` runs on each new one before it is handed out."""

    def __init__(
        self,
        endpoint: BrokerEndpoint,
        login: Login,
        on_message: Callable[[Message], None],
        prepare: Callable[[Connection], Coroutine[Any, Any, None]],
    ) -> None:
        self._new = functools.partial(_connection_class(endpoint.scheme), endpoint, login, on_message)
        self._prepare = prepare
        self._latest: Connection | None = None
        self._opening: asyncio.Task[Connection] | None = None
        self._reconnecting: asyncio.Task[None] | None = None

    @property
    def current(self) -> Connection | None:
        latest = self._latest
        return latest if latest and latest.is_open and not latest.lost.done() else None

    async def connected(self) -> Connection:
        """Raises `BrokerError` if there is no connection, and none can be made now."""
        if current := self.current:
            return current
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._opening)

    async def close(self) -> None:
        for task in (self._reconnecting, self._opening):
            if task:
                task.cancel()
        if self._latest:
            await self._latest.close()

    async def _open(self) -> Connection:
        if lost := self._latest:
            self._latest = None
            log.warning("Lost the broker at %s; reconnecting", lost.endpoint.authority)
            await lost.close()
        connection = self._new()
        try:
            await connection.do(connection.open())
            await connection.do(self._prepare(connection))
        except BaseException:
            await connection.close()
            raise
        self._latest = connection
        self._reconnecting = self._reconnecting or asyncio.create_task(self._reconnect_forever())
        return connection

    async def _reconnect_forever(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS * random.uniform(0.5, 1))
            with contextlib.suppress(BrokerError):
                await self.connected()


def _connection_class(scheme: str) -> type[Connection]:
    try:
        if scheme == "nats":
            from agent_reach.queues.nats import NatsConnection

            return NatsConnection
        from agent_reach.queues.amqp import AmqpConnection

        return AmqpConnection
    except ModuleNotFoundError as error:
        extra = "nats" if scheme == "nats" else "amqp"
        raise InvalidRequest(
            f"{scheme}:// needs the module `{error.name}`. Install `agent-reach-sdk[{extra}]`."
        ) from None
