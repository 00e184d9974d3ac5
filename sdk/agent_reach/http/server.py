"""Listens for connections, and closes those that stall or outlast the server."""

from __future__ import annotations

import asyncio
import ssl

from agent_reach.http.server_connection import SWEEP_SECONDS, ServerConnection, ServerState


class HttpServer(ServerState):
    port = 0

    async def start(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
        """Listens; port 0 takes a free one, which `port` then holds. Raises OSError if it cannot."""
        self.loop = asyncio.get_running_loop()
        self._listener = await self.loop.create_server(
            lambda: ServerConnection(self), host, port, ssl=tls, backlog=4096
        )
        self.port = self._listener.sockets[0].getsockname()[1]
        self._sweeper = self.loop.call_later(SWEEP_SECONDS, self._sweep)

    async def close(self, grace: float = 0) -> None:
        """Stops listening, gives running requests `grace` seconds to finish, and cancels the rest."""
        self.draining = True
        self._listener.close()
        self._sweeper.cancel()
        deadline = self.loop.time() + grace
        while (running := [c.task for c in self.connections if c.task]) and self.loop.time() < deadline:
            await asyncio.wait(running, timeout=deadline - self.loop.time())
        for connection in list(self.connections):
            connection.transport.close()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def _sweep(self) -> None:
        for connection in list(self.connections):
            connection.close_if_stalled()
        self._sweeper = self.loop.call_later(SWEEP_SECONDS, self._sweep)
