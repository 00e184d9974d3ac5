"""Whenever the server goes, the request fails; it never waits on a connection that is already lost."""

import asyncio
import socket

import pytest

from agent_reach.http.client import Connection, Pool, ReplyLost


async def test_the_request_fails(monkeypatch):
    listener = socket.create_server(("127.0.0.1", 0))
    pool = Pool(f"http://127.0.0.1:{listener.getsockname()[1]}")
    connection_made = Connection.connection_made

    def die_once_connected(connection, transport):
        listener.close()
        connection_made(connection, transport)

    async def request():
        await (await pool.connect(10)).exchange(pool.start_of(b"GET", b"/"))

    monkeypatch.setattr(Connection, "connection_made", die_once_connected)
    with pytest.raises((ConnectionError, ReplyLost)):
        async with asyncio.timeout(3):
            await request()
