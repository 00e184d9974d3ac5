"""Keep-alive connections to one server.

Getting a connection and using it are separate steps, because a failure means something else in each:
before the write the request cannot have run, and after it nobody knows.
"""

from __future__ import annotations

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

from agent_reach.errors import TooLarge
from agent_reach.http.chunks import Chunks
from agent_reach.http.message import EVENT_STREAM, JSON, Headers, Received, media_type, write_message
from agent_reach.http.reader import MessageReader

# Shorter than the common servers' keep-alive (gunicorn 2 s, uvicorn 5 s), so that none of them
# closes a connection just as a request is written to it.
IDLE_SECONDS = 1.5
_MAX_STREAM_BUFFER = 64 * 1024


class ReplyLost(Exception):
    """The request was written, and no whole reply came back."""


class Pool:
    def __init__(self, url: str, tls: Callable[[], ssl.SSLContext] | None = None) -> None:
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if secure else 80)
        self.target = quote(parts.path or "/", safe="/%:@!$&'()*+,;=").encode()
        if parts.query:
            self.target += b"?" + quote(parts.query, safe="/%:@!$&'()*+,;=?").encode()
        self._host_line = b"host: %b\r\n" % parts.netloc.encode("idna")
        self._tls = (tls or ssl.create_default_context)() if secure else None
        self._idle: deque[Connection] = deque()
        self._sweeper: asyncio.TimerHandle | None = None
        self._closed = False

    def start_of(self, method: bytes, target: bytes) -> bytes:
        """The request line and Host header, which a caller can keep and add lines to."""
        return b"%b %b HTTP/1.1\r\n%b" % (method, target, self._host_line)

    def take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing() and connection.loop.time() < connection.expires:
                return connection
            connection.transport.close()
        return None

    async def connect(self, timeout: float) -> Connection:
        """A new connection. Raises OSError, or asyncio.TimeoutError after `timeout` seconds."""
        loop = asyncio.get_running_loop()
        opening = loop.create_connection(lambda: Connection(self, loop), self.host, self.port, ssl=self._tls)
        _, connection = await asyncio.wait_for(opening, timeout)
        if connection.transport.is_closing():  # an exchange on it would wait for ever
            raise ConnectionResetError("it hung up at once")
        return connection

    def release(self, connection: Connection) -> None:
        if self._closed:
            connection.transport.close()
            return
        connection.expires = connection.loop.time() + IDLE_SECONDS
        self._idle.append(connection)
        if self._sweeper is None:
            self._sweeper = connection.loop.call_later(IDLE_SECONDS, self._sweep, connection.loop)

    def close(self) -> None:
        """Closes idle connections now, and busy ones as they finish."""
        self._closed = True
        if self._sweeper:
            self._sweeper.cancel()
        while self._idle:
            self._idle.pop().transport.close()

    def _sweep(self, loop: asyncio.AbstractEventLoop) -> None:
        while self._idle and self._idle[0].expires <= loop.time():
            self._idle.popleft().transport.close()
        self._sweeper = loop.call_later(IDLE_SECONDS, self._sweep, loop) if self._idle else None


class Connection(MessageReader):
    parser: httptools.HttpResponseParser

    def __init__(self, pool: Pool, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.parser = httptools.HttpResponseParser(self)
        self.loop = loop
        self.expires = 0.0
        self._pool = pool
        self._reply: asyncio.Future[Received] | None = None
        self._reply_headers: Headers = {}
        self._stream: Chunks | None = None
        self._head_only = False

    async def exchange(self, head: bytes, body: bytes = b"") -> Received:
        """Sends `head` (whole lines, less the length) and `body`. The pool gets the connection back after.

        Raises `ReplyLost`, or `TooLarge` for a reply past a limit. Cancelling closes the connection.
        """
        reply: asyncio.Future[Received] = self.loop.create_future()
        self._reply = reply
        self._head_only = head.startswith(b"HEAD ")
        write_message(self.transport, b"%bcontent-length: %d\r\n\r\n" % (head, len(body)), body)
        try:
            return await reply
        except asyncio.CancelledError:
            if self._reply is reply or self._stream:
                self.transport.abort()
            raise
        finally:
            del reply  # its error refers to this frame, and that cycle would keep the body

    def give_up(self) -> None:
        """Fails the exchange that is under way, for a caller's timer."""
        if self._reply:
            self._fail(ReplyLost("timed out"))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        framed = b"content-length" in self._reply_headers or b"transfer-encoding" in self._reply_headers
        if error is None and not self.in_head and not framed:
            self.on_message_complete()
        self._fail(
            ReplyLost(f"the connection {'was reset' if error else 'closed'} before the reply was complete")
        )
        del self.parser  # breaks the cycle, so that buffers are freed at once

    def data_received(self, data: bytes) -> None:
        try:
            self.feed(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ReplyLost(f"the reply is not valid HTTP/1.1 ({error})"))
        except (TooLarge, ReplyLost) as error:
            self._fail(error)

    def on_headers_complete(self) -> None:
        if self._reply is None:
            raise ReplyLost("a reply came that nothing asked for")
        self._reply_headers = headers = self.take_headers()
        if self._head_only and self.parser.get_status_code() >= 200:
            # llhttp would wait for the body that the headers describe.
            self._answer(b"", None)
            self.transport.close()
        elif (kind := headers.get(b"content-type", JSON)) != JSON and media_type(kind) == EVENT_STREAM:
            self._stream = Chunks(on_taken=self._resume, on_abandoned=self.transport.abort)
            self._answer(b"", self._stream)

    def on_body(self, chunk: bytes) -> None:
        if self._stream is None:
            super().on_body(chunk)
            return
        self.on_wire = 0  # a stream has no limit on its total
        self._stream.feed(chunk)
        if self._stream.buffered > _MAX_STREAM_BUFFER:
            self.transport.pause_reading()

    def on_message_complete(self) -> None:
        body = self.take_body()
        if self._stream is not None:
            self._stream.finish()
            self._stream = None
            self._resume(0)
        elif self.parser.get_status_code() < 200:
            return
        else:
            self._answer(body, None)
        # A server that answered early has not read the whole request, and would take the rest for another.
        if self.parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self._pool.release(self)
        else:
            self.transport.abort()

    def _answer(self, body: bytes, stream: Chunks | None) -> None:
        reply, self._reply = self._reply, None
        if reply and not reply.done():
            reply.set_result(Received(self.parser.get_status_code(), self._reply_headers, body, stream))

    def _resume(self, _taken: int) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def _fail(self, error: Exception) -> None:
        reply, self._reply = self._reply, None
        if reply and not reply.done():
            reply.set_exception(error)
        if self._stream:
            self._stream.finish(error)
        self.transport.abort()
