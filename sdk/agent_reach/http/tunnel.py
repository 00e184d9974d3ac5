"""Pipes a client's connection to another server."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import cast


class _TunnelEnd(asyncio.Protocol):
    """Writes what it reads to the other end, and reads only as fast as that end takes it."""

    def __init__(self, *, forwards: bool) -> None:
        self._forwards, self._finished = forwards, False
        self._other: _TunnelEnd | None = None
        self._early = b""  # from a server that speaks first

    def join(self, other: _TunnelEnd) -> None:
        self._other = other
        other.write(self._early)
        if self._transport.is_closing():
            other._transport.close()

    def write(self, data: bytes) -> None:
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._other is None:
            self._early += data
        elif self._forwards:
            self._other.write(data)

    def eof_received(self) -> bool:
        """Stays open if the other direction of a tunnel still flows."""
        self._finished, other = True, self._other
        if (
            not other
            or other._finished
            or other._transport.is_closing()
            or not (self._forwards and other._forwards)
        ):
            return False
        other._transport.write_eof()
        return True

    def pause_writing(self) -> None:
        if self._other and not self._other._transport.is_closing():
            self._other._transport.pause_reading()

    def resume_writing(self) -> None:
        if self._other and not self._other._transport.is_closing():
            self._other._transport.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        if self._other:
            self._other._transport.close()


async def open_tunnel(
    host: str, port: int, *, request: bytes, timeout: float
) -> Callable[[asyncio.Transport], None]:
    """Connects, and returns what takes over the client's connection.

    With a `request`, only that is sent: the client's next one may be for another host. With none, it is
    a CONNECT tunnel.
    """
    server = _TunnelEnd(forwards=True)
    await asyncio.wait_for(asyncio.get_running_loop().create_connection(lambda: server, host, port), timeout)

    def take_over(transport: asyncio.Transport) -> None:
        client = _TunnelEnd(forwards=not request)
        client.connection_made(transport)
        transport.set_protocol(client)
        if not request:
            client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        client.join(server)
        server.join(client)
        server.write(request)

    return take_over
