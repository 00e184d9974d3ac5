"""One client's connection to a server: reads its requests, and answers them in order."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from typing import cast

import httptools

from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.http.message import (
    Handler,
    Headers,
    Request,
    Response,
    Stream,
    problem_response,
    write_message,
)
from agent_reach.http.reader import MessageReader

log = logging.getLogger(__name__)

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_STATUS_LINES = {
    status: b"HTTP/1.1 %d %b\r\n" % (status, _PHRASES.get(status, b"")) for status in range(1000)
}
_START_OF_ANY_REPLY = b"HTTP/1.1 "
_MAX_PIPELINED = 16
_MAX_PIPELINED_BYTES = 1 << 20
SWEEP_SECONDS = 5
_MAX_IDLE_SWEEPS = 120
_MAX_REQUEST_SWEEPS = 12
_LINGER_SECONDS = 5


class ServerState:
    """What the connections of one server share."""

    loop: asyncio.AbstractEventLoop

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.connections: set[ServerConnection] = set()
        self.draining = False


class ServerConnection(MessageReader):
    parser: httptools.HttpRequestParser

    def __init__(self, server: ServerState) -> None:
        super().__init__()
        self.parser = httptools.HttpRequestParser(self)
        self.task: asyncio.Task[None] | None = None
        self._server = server
        self._target = b""
        self._request_headers: Headers = {}
        self._waiting: deque[tuple[Request | ReachError, bool]] = deque()
        self._writable: asyncio.Future[None] | None = None
        self._for_tunnel = b""
        self._refused = self._half_closed = self._replying = False
        self._waiting_bytes = self._sent_early = self._unsent = self._idle_sweeps = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._server.connections.discard(self)
        self._waiting.clear()
        del self.parser  # breaks the cycle, so that buffers are freed at once
        if self.task:
            self.task.cancel()

    def pause_writing(self) -> None:
        self._writable = self._server.loop.create_future()

    def resume_writing(self) -> None:
        if self._writable and not self._writable.done():
            self._writable.set_result(None)
        self._writable, self._idle_sweeps = None, 0

    def eof_received(self) -> bool:
        """A client may close its sending side and wait for its reply, as `nc` does. True keeps it open."""
        if self._half_closed:
            return True
        if not self.transport.can_write_eof() or (self._replying and not self._waiting):
            return False
        if self._target and not self._refused:
            self._refuse(InvalidRequest("The request ended before it was complete. Check its length."))
        if self.task:
            self._half_closed = True
            self._probe(0.001)
        return self._half_closed

    def _probe(self, pause: float) -> None:
        """Sends the status line a byte at a time, since only a failed write shows that the client left."""
        if not self.transport.is_closing():
            self._server.loop.call_later(pause, self._probe, min(4 * pause, SWEEP_SECONDS))
            if not self._replying and self._sent_early < len(_START_OF_ANY_REPLY):
                self._sent_early += 1
                self.transport.write(_START_OF_ANY_REPLY[self._sent_early - 1 : self._sent_early])

    def close_if_stalled(self) -> None:
        """Counts the time spent waiting for the client, either to send or to read."""
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size() if self._writable else 0
        moving = self._unsent < before or (self.task and not self._writable)
        self._idle_sweeps = 0 if moving else self._idle_sweeps + 1
        arriving = (self.on_wire or self._target) and not (self.task or self._refused)
        if self._idle_sweeps > _MAX_IDLE_SWEEPS:
            self.transport.abort()
        elif arriving and self._idle_sweeps > _MAX_REQUEST_SWEEPS:
            self._refuse(InvalidRequest("The request took over the limit of a minute to arrive.", status=408))

    def data_received(self, data: bytes) -> None:
        if not (self.on_wire or self._refused):
            self._idle_sweeps = 0
        while not self._refused:
            try:
                self.feed(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                self._refuse(InvalidRequest(f"The request is not valid HTTP/1.1: {error}."))
            except ReachError as error:
                self._refuse(error)

    def on_url(self, chunk: bytes) -> None:
        self._target += chunk

    def on_headers_complete(self) -> None:
        self._request_headers = headers = self.take_headers(len(self._target))
        if b"expect" in headers and not self.task:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_message_complete(self) -> None:
        parser, body = self.parser, self.take_body()
        if parser.should_upgrade():
            return
        request = Request(parser.get_method(), self._target, self._request_headers, body)
        self._target = b""
        self._enqueue(
            request,
            parser.should_keep_alive()
            and (b"connection" not in request.headers or parser.get_http_version() == "1.1"),
        )

    def _decline_upgrade(self, rest: bytes) -> bytes:
        """Java's client offers HTTP/2 on every request, and llhttp then skips the body. So parse it again."""
        method, headers = self.parser.get_method(), self._request_headers
        if method == b"CONNECT":
            self._refused, self._for_tunnel = True, rest  # whatever follows is not HTTP
            self.transport.pause_reading()
            self._enqueue(Request(method, self._target, headers, b""), False)
            return b""
        lines = b"".join(
            b"%b: %b\r\n" % (name, value)
            for name, joined in headers.items()
            if name not in (b"upgrade", b"expect")
            for value in joined.split(b"\n")
        )
        start = b"%b %b HTTP/%b" % (method, self._target, self.parser.get_http_version().encode())
        self.parser, self._target = httptools.HttpRequestParser(self), b""
        return b"%b\r\n%b\r\n%b" % (start, lines, rest)

    def _refuse(self, error: ReachError) -> None:
        self._refused = True
        self.take_body()
        self._enqueue(error, False)

    def _enqueue(self, request: Request | ReachError, keep_alive: bool) -> None:
        if self.task is None:
            self.task = self._server.loop.create_task(self._answer(request, keep_alive))
        else:
            self._waiting.append((request, keep_alive))
            self._waiting_bytes += len(request.body) if isinstance(request, Request) else 0
            if len(self._waiting) >= _MAX_PIPELINED or self._waiting_bytes > _MAX_PIPELINED_BYTES:
                self.transport.pause_reading()

    def _answer_next(self) -> None:
        self._enqueue(*self._waiting.popleft())
        if not self._waiting:
            self._waiting_bytes = 0
            if not (self._refused or self.transport.is_closing()):
                self.transport.resume_reading()

    async def _answer(self, request: Request | ReachError, keep_alive: bool) -> None:
        try:
            if isinstance(request, ReachError):
                raise request
            response = await self._server.handler(request)
        except ReachError as error:
            response = problem_response(error)
        except asyncio.CancelledError:
            self.transport.close()  # the client is still there if what the handler awaited was cancelled
            raise
        except Exception:
            log.exception("A request handler failed")
            response = problem_response(
                ReachError("An internal error; the log has details.", outcome="unknown")
            )

        if response.tunnel:
            self._hand_over(response.tunnel)
            return
        keep_alive = keep_alive and not self._server.draining
        head = _STATUS_LINES[response.status] + response.head
        if not keep_alive:
            head += b"connection: close\r\n"
        if self._sent_early:
            head, self._sent_early = head[self._sent_early :], 0
        self._replying = True
        head_only = isinstance(request, Request) and request.method == b"HEAD"
        if response.stream is None:
            self._send(head, response, head_only)
        elif head_only:
            await response.stream.aclose()
            if not self.transport.is_closing():
                self.transport.write(head + b"\r\n")
        else:
            await self._send_stream(head, response.stream, chunked=keep_alive)
        if self._writable:
            await self._writable

        self.task, self._replying = None, False
        if keep_alive and self._waiting:
            self._answer_next()
        elif not keep_alive or self._half_closed:
            self._close()

    def _hand_over(self, tunnel: Callable[[asyncio.Transport], None]) -> None:
        transport, self.task = self.transport, None
        if self in self._server.connections:
            self.connection_lost(None)
        if self._half_closed:
            transport.close()  # the reply has begun here, so another server cannot give it
        if not transport.is_closing():
            transport.resume_reading()
        tunnel(transport)
        if self._for_tunnel and not transport.is_closing():
            cast(asyncio.Protocol, transport.get_protocol()).data_received(self._for_tunnel)

    def _send(self, head: bytes, response: Response, head_only: bool) -> None:
        if self.transport.is_closing():
            return
        body = response.body
        if response.status in (204, 304):
            self.transport.write(head + b"\r\n")
        else:
            write_message(
                self.transport,
                b"%bcontent-length: %d\r\n\r\n" % (head, len(body)),
                b"" if head_only else body,
            )

    async def _send_stream(self, head: bytes, stream: Stream, *, chunked: bool) -> None:
        try:
            self.transport.write(head + (b"transfer-encoding: chunked\r\n\r\n" if chunked else b"\r\n"))
            async for chunk in stream:
                if chunk:
                    self.transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
                if self._writable:
                    await self._writable
            if chunked:
                self.transport.write(b"0\r\n\r\n")
        except asyncio.CancelledError:
            self.transport.close()
            raise
        except Exception:
            # Leaving out the last chunk tells the client that the stream was cut short.
            if not self.transport.is_closing():
                log.exception("A stream failed")
                self.transport.close()
        finally:
            await stream.aclose()

    def _close(self) -> None:
        if self._refused and not (self._half_closed or self.transport.is_closing()):
            # Closing on a client that is still sending would reset it before it reads the refusal.
            if self.transport.can_write_eof():
                self.transport.write_eof()
            self.transport.resume_reading()
            self._server.loop.call_later(_LINGER_SECONDS, self.transport.close)
        else:
            self.transport.close()
