"""Serves a node's handlers, on an event loop in a thread of its own."""

from __future__ import annotations

import asyncio
import os
import re
import sys
import threading
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from agent_reach._node.consumer import Consumer
from agent_reach._node.dispatch import Dispatcher, Handler
from agent_reach._node.workers import Workers
from agent_reach.errors import InvalidRequest, Unavailable
from agent_reach.http.server import HttpServer
from agent_reach.queues.connection import Login
from agent_reach.queues.wire import PORTS

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

ANY_PORT = re.compile(r":0(?=/|$)")

_CANCEL_SECONDS = 1


class Listener:
    """Starts listening when created. If port 0 was requested, `endpoint` has the real one."""

    def __init__(
        self, endpoint: str, handlers: Mapping[str, Handler], health_path: str, login: Login
    ) -> None:
        url = urlsplit(endpoint)
        if url.scheme not in ("http", *PORTS) or not url.hostname:
            raise InvalidRequest(
                f"Handlers are served over http://, nats:// or amqp(s)://, not at {endpoint}. "
                "Change `endpoint`, or leave it out."
            )
        self._workers = Workers()
        handle = Dispatcher(handlers, self._workers, health_path).handle
        self._server = server = (
            HttpServer(handle) if url.scheme == "http" else Consumer(endpoint, login, handle)
        )
        self._loop = new_event_loop()
        self._loop.set_default_executor(self._workers)
        self._thread = threading.Thread(target=self._run, name="agent-reach-node", daemon=True)
        self._thread.start()
        port = 80 if url.port is None else url.port
        listening = server.start(url.hostname, port) if isinstance(server, HttpServer) else server.start()
        try:
            asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        except Unavailable:
            self._end(0)
            raise
        except OSError as error:
            self._end(0)
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Unavailable(
                f"Cannot listen on {url.netloc}: {reason}. Give `endpoint` a free port on this host, "
                "or leave it out to take any."
            ) from None
        self.endpoint = endpoint
        if isinstance(server, HttpServer) and url.port == 0:
            self.endpoint = ANY_PORT.sub(f":{server.port}", endpoint, count=1)

    def close(self, grace: float) -> None:
        """Gives running calls `grace` seconds to finish."""
        deadline = time.monotonic() + grace
        closing = asyncio.run_coroutine_threadsafe(self._server.close(grace), self._loop)
        closed = threading.Event()
        closing.add_done_callback(lambda _: closed.set())
        closed.wait(grace + _CANCEL_SECONDS)  # a handler may block the loop, or ignore its cancellation
        self._end(max(0, deadline - time.monotonic()))

    def _end(self, grace: float) -> None:
        self._workers.close(grace)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_CANCEL_SECONDS)

    def _run(self) -> None:
        loop = self._loop
        loop.run_forever()
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=_CANCEL_SECONDS))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
