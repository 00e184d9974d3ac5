"""Runs an ASGI application on uvicorn, with the limits that the mesh's other HTTP ports have.

`uvicorn.Server` is not used, because it takes over the process's signals and exits if the port is taken.
"""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Callable

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.server import ServerState

from agent_reach._servers.daemon.address import Address
from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.http.message import problem_response
from agent_reach.model.limits import MAX_BODY, MAX_HEADERS, body_too_large, headers_too_large

_IDLE_SECONDS, _REQUEST_SECONDS, _LINGER_SECONDS = 600, 60, 5
_MAX_ON_WIRE = 4 * MAX_BODY  # a body with its chunks' framing


@contextlib.asynccontextmanager
async def serving_asgi(app: ASGIApp, address: Address, flag: str) -> AsyncIterator[Address]:
    """Yields the bound address. On exit, running requests are cancelled."""
    state, loop = ServerState(), asyncio.get_running_loop()
    config = Config(
        app,
        interface="asgi3",
        ws="none",
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        log_config=None,
        log_level="error",
        access_log=False,
    )
    try:
        server = await loop.create_server(lambda: _Connection(config, state, {}), *address, backlog=4096)
    except OSError as error:
        raise address.cannot_listen(error, flag) from None
    try:
        yield Address(address.host, server.sockets[0].getsockname()[1])
    finally:
        server.close()
        for connection in list(state.connections):
            connection.transport.abort()


class _Connection(HttpToolsProtocol):
    """uvicorn does not limit a request's size or its time to arrive, or cancel it if the client leaves."""

    _timer: asyncio.TimerHandle | None = None
    _in_head, _refused = True, False
    _on_wire = _body_size = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.tasks = set()  # uvicorn shares one set between all connections
        self._set_timer(_IDLE_SECONDS, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for pending in filter(None, (self._timer, *self.tasks)):
            pending.cancel()

    def data_received(self, data: bytes) -> None:
        if not self._refused:
            self._on_wire += len(data)
            super().data_received(data)
            if self._on_wire > (MAX_HEADERS if self._in_head else _MAX_ON_WIRE):
                self._refuse(headers_too_large() if self._in_head else body_too_large())

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_size = self._body_size = 0
        late = InvalidRequest("The request took over the limit of a minute to arrive.", status=408)
        self._set_timer(_REQUEST_SECONDS, lambda: self._refuse(late))

    def on_url(self, url: bytes) -> None:
        self._count_head(len(url))
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._count_head(len(name) + len(value) + 4)
        if name.lower() == b"content-length" and int(value) > MAX_BODY:
            raise body_too_large()
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._in_head = False
        if all(name != b"host" for name, _ in self.headers):  # as some health checkers send it
            self.headers.append((b"host", b"localhost"))  # uvicorn requires one from 0.59
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._body_size += len(body)
        if self._body_size > MAX_BODY:
            raise body_too_large()
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._in_head, self._on_wire = True, 0
        self._set_timer(_IDLE_SECONDS, self.transport.abort)  # also for a client that reads no reply

    def send_400_response(self, msg: str) -> None:
        """uvicorn calls this while it handles the parser's error, which wraps what a callback raised."""
        error = sys.exception()
        cause = error and error.__context__
        invalid = InvalidRequest(f"The request is not valid HTTP/1.1: {error}.")
        self._refuse(cause if isinstance(cause, ReachError) else invalid)

    def _count_head(self, size: int) -> None:
        self._head_size += size
        if self._head_size > MAX_HEADERS:
            raise headers_too_large()

    def _refuse(self, error: ReachError) -> None:
        if self._refused or self.transport.is_closing():
            return
        self._refused, problem = True, problem_response(error)
        if self.cycle:
            self.cycle.disconnected = True  # so that the application sends nothing more
        framing = b"connection: close\r\ncontent-length: %d\r\n\r\n" % len(problem.body)
        self.transport.write(STATUS_LINE[problem.status] + problem.head + framing + problem.body)
        # Closing on a client that is still sending would reset it before it reads the refusal.
        self.transport.write_eof()
        self.flow.resume_reading()
        self._set_timer(_LINGER_SECONDS, self.transport.abort)

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, action)
