"""The ASGI application on `--http`: the probes, the metrics, and the console at every other path."""

from __future__ import annotations

import asyncio
import importlib

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_reach.control_plane.console.backend import ConsoleBackend
from agent_reach.control_plane.console.responses import error_response
from agent_reach.control_plane.health import NOT_READY, ReplicaHealth
from agent_reach.errors import InvalidRequest, ReachError, Unavailable
from agent_reach.model.codec import to_json


class HttpApp:
    def __init__(self, health: ReplicaHealth, backend: asyncio.Future[ConsoleBackend]) -> None:
        self._health, self._backend = health, backend
        self._console: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            is_probe = scope["path"] in ("/healthz", "/readyz", "/metrics")
            app = self._probe(scope["method"], scope["path"]) if is_probe else await self._load_console()
            await app(scope, receive, send)
        except ReachError as error:
            await error_response(error)(scope, receive, send)
        except asyncio.CancelledError:
            pass  # the client has left, and uvicorn would log that as a failure

    def _probe(self, method: str, path: str) -> ASGIApp:
        if method not in ("GET", "HEAD"):
            raise InvalidRequest(f"{path} takes GET.", status=405)
        if path == "/metrics":
            return Response(self._health.metrics(), media_type="text/plain; version=0.0.4")
        state = self._health.readiness() if path == "/readyz" else {"ok": True}
        return Response(to_json(state), media_type="application/json")

    async def _load_console(self) -> ASGIApp:
        if not self._backend.done():
            raise Unavailable(NOT_READY)
        if self._console is None:  # imported at the first visit, to keep the start fast
            site = await asyncio.to_thread(importlib.import_module, f"{__package__}.console.site")
            self._console = site.build_site(self._backend.result())
        return self._console
