"""Performs operations on blocking sockets, from any number of threads."""

from __future__ import annotations

import os
import socket
import time
from collections import deque
from collections.abc import Generator
from typing import Any, TypeVar

import httptools

from agent_reach._client.operations import CONNECT_SECONDS, Operation, SidecarEndpoint
from agent_reach._client.streams import StreamReader
from agent_reach.errors import TooLarge
from agent_reach.http.client import ReplyLost
from agent_reach.http.message import EVENT_STREAM, Received, media_type
from agent_reach.http.reader import MessageReader

T = TypeVar("T")

# Far below the ten minutes after which a sidecar closes an idle connection.
_IDLE_SECONDS = 60
_MAX_IDLE = 64
_FRAMING = {b"content-length", b"transfer-encoding"}
_REPLY_ERRORS = (OSError, ReplyLost, TooLarge, httptools.HttpParserError, httptools.HttpParserUpgrade)


class BlockingPool:
    def __init__(self, sidecar: SidecarEndpoint) -> None:
        self._sidecar = sidecar
        self._idle: deque[_Connection] = deque()

    def perform(self, operation: Operation[T]) -> T:
        connection = self._take()
        try:
            reply = connection.begin(self._sidecar.head(operation), operation)
            while not connection.complete:
                connection.receive()
        except _REPLY_ERRORS as error:
            raise self._sidecar.reply_error(error) from None
        finally:
            self._release(connection)
        return operation.read(reply)

    def stream(self, operation: Operation[Any], reader: StreamReader) -> Generator[Any, None, None]:
        connection = self._take()
        try:
            reply = connection.begin(self._sidecar.head(operation), operation, streaming=True)
            while connection.chunks is None and not connection.complete:
                connection.receive()
            reader.begin(operation, reply, streaming=connection.chunks is not None)
            while connection.chunks or not connection.complete:
                if connection.chunks:
                    yield from reader.values(connection.chunks.popleft())
                else:
                    connection.receive()
        except _REPLY_ERRORS as error:
            raise self._sidecar.reply_error(error) from None
        finally:
            self._release(connection)

    def close(self) -> None:
        while connection := self._pop_idle():
            connection.close()

    __del__ = close

    def _pop_idle(self) -> _Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _take(self) -> _Connection:
        while connection := self._pop_idle():
            if connection.is_usable():
                return connection
            connection.close()
        try:
            return _Connection(
                socket.create_connection((self._sidecar.host, self._sidecar.port), CONNECT_SECONDS)
            )
        except OSError as error:
            raise self._sidecar.connect_error(error) from None

    def _release(self, connection: _Connection) -> None:
        if connection.reusable and len(self._idle) < _MAX_IDLE:
            connection.expires = time.monotonic() + _IDLE_SECONDS
            self._idle.append(connection)
        else:
            connection.close()


class _Connection(MessageReader):
    parser: httptools.HttpResponseParser

    def __init__(self, connected: socket.socket) -> None:
        super().__init__()
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = httptools.HttpResponseParser(self)
        self.complete = self.reusable = False
        self.expires = 0.0
        self.chunks: deque[bytes] | None = None  # an event stream's body, as it comes
        self._socket, self._process = connected, os.getpid()

    def is_usable(self) -> bool:
        """Whether it is open with nothing unread. Checking before the write keeps a call `not_started`."""
        if self._process != os.getpid() or time.monotonic() > self.expires:
            return False
        self._socket.settimeout(0)
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def begin(self, head: bytes, operation: Operation[Any], *, streaming: bool = False) -> Received:
        """Writes the request. `receive` fills in the reply that this returns."""
        self.complete = self.reusable = False
        self._reply, self._streaming, self.chunks = Received(0, {}), streaming, None
        self._socket.settimeout(operation.timeout)
        self._socket.sendall(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(operation.body), operation.body))
        return self._reply

    def receive(self) -> None:
        if data := self._socket.recv(65536):
            self.feed(data)
        elif self._reply.status >= 200 and not self._reply.headers.keys() & _FRAMING:
            self.on_message_complete()  # such a body ends with its connection
            self.reusable = False
        else:
            raise ReplyLost("the connection closed")

    def close(self) -> None:
        self._socket.close()

    def on_headers_complete(self) -> None:
        self._reply.status, self._reply.headers = self.parser.get_status_code(), self.take_headers()
        if self._streaming and media_type(self._reply.headers.get(b"content-type", b"")) == EVENT_STREAM:
            self.chunks = deque()

    def on_body(self, chunk: bytes) -> None:
        if self.chunks is None:
            super().on_body(chunk)
        else:
            self.on_wire = 0  # a stream has no limit on its total
            self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._reply.body = self.take_body()
        self.complete, self.reusable = True, self.parser.should_keep_alive()
