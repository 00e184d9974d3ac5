"""A TCP proxy on loopback that can damage the link it carries."""

import asyncio
import contextlib
import socket
import struct

from tests.harness.etcd import free_ports

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Proxy:
    def __init__(self, target_port):
        self.target_port, (self.port,) = target_port, free_ports(1)
        self.ends, self.stalled, self.losing_replies = set(), False, False
        self._server = None

    async def open(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _End(self), "127.0.0.1", self.port, backlog=1024)
        return self

    def close(self):
        """Resets its connections and refuses new ones, as the port of a dead process does."""
        self._server.close()
        self.reset()

    def reset(self):
        for end in list(self.ends):
            end.reset()

    @contextlib.contextmanager
    def partition(self):
        """Nothing gets through, and neither end is told. Afterwards it all arrives, late."""
        self.stalled = True
        try:
            yield
        finally:
            self.stalled = False
            for end in list(self.ends):
                end.pass_on()

    @contextlib.contextmanager
    def lose_replies(self):
        """Requests arrive and their replies do not. Afterwards the connections are reset."""
        self.losing_replies = True
        try:
            yield
        finally:
            self.losing_replies = False
            self.reset()


class _End(asyncio.Protocol):
    """One of a connection's two sockets. The client's is made first, and dials the target's."""

    def __init__(self, proxy, client=None):
        self._proxy, self._other, self._is_client = proxy, client, client is None
        self._held, self._closed, self._was_reset = [], False, False

    def connection_made(self, transport):
        self.transport = transport
        self._proxy.ends.add(self)
        if self._is_client:
            self._dialing = asyncio.create_task(self._dial())

    async def _dial(self):
        loop, proxy = asyncio.get_running_loop(), self._proxy
        try:
            _, self._other = await loop.create_connection(
                lambda: _End(proxy, self), "127.0.0.1", proxy.target_port
            )
        except OSError:
            self.reset()
            return
        if self._was_reset:
            self._other.reset()
        self.pass_on()

    def data_received(self, data):
        if self._is_client or not self._proxy.losing_replies:
            self._held.append(data)
            self.pass_on()

    def connection_lost(self, error):
        self._closed = True
        self.pass_on()

    def pass_on(self):
        if self._proxy.stalled or not self._other:
            return
        held, self._held = self._held, []
        if held and not self._other.transport.is_closing():
            self._other.transport.writelines(held)
        if self._closed:
            self._proxy.ends.discard(self)
            self._other.transport.close()

    def reset(self):
        self._proxy.ends.discard(self)
        self._was_reset = True
        self._held.clear()
        if not self.transport.is_closing():
            link = self.transport.get_extra_info("socket")
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.transport.abort()
