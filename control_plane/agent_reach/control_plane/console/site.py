"""Assembles the console: its API, its files, and the headers that every response carries."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from importlib import metadata
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_reach.control_plane.console import playground, policy_editor, requests, traffic
from agent_reach.control_plane.console.backend import ConsoleBackend
from agent_reach.control_plane.console.requests import ConsoleRequest
from agent_reach.control_plane.console.responses import error_response, json_response
from agent_reach.errors import NotFound, ReachError

SIGNED_IN: dict[str, Callable[[ConsoleRequest], Awaitable[object]]] = {
    "GET /api/viewer": requests.viewer,
    "GET /api/overview": traffic.overview,
    "GET /api/agent": traffic.agent,
    "POST /api/calls": traffic.calls,
    "GET /api/chain": traffic.chain,
    "POST /api/route": playground.route,
    "GET /api/feedback": playground.list_feedback,
    "POST /api/feedback": playground.add_feedback,
    "DELETE /api/feedback": playground.remove_feedback,
    "GET /api/policy": policy_editor.get,
    "GET /api/policy/history": policy_editor.history,
    "POST /api/policy/review": policy_editor.review,
    "PUT /api/policy": policy_editor.apply,
}

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; "
    # The hash is that of no text: Plotly adds an empty style element, and fills it by script.
    # Browsers log that they block one more style of Plotly's. The charts here do without it.
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}

log = logging.getLogger(__name__)


def build_site(backend: ConsoleBackend) -> ASGIApp:
    def signed_in(name: str) -> Route:
        async def endpoint(request: Request) -> Response:
            return json_response(
                await SIGNED_IN[name](ConsoleRequest(backend, request, await request.body()))
            )

        method, path = name.split()
        return Route(path, endpoint, methods=[method])

    async def sign_in(request: Request) -> Response:
        return json_response(requests.sign_in(backend, await request.body()))

    plotly = Path(str(metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    routes = [
        Route("/api/session", sign_in, methods=["POST"]),
        *map(signed_in, SIGNED_IN),
        Route("/plotly.js", lambda _: FileResponse(plotly, headers={"cache-control": "max-age=86400"})),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    app = GZipMiddleware(Router(routes), compresslevel=1)

    async def site(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        try:
            await app(scope, receive, send_with_headers)
            return
        except ReachError as error:
            failure = error
        except HTTPException:
            failure = NotFound("This port serves the console at /, and /healthz, /readyz and /metrics.")
        except Exception:
            log.exception("A request to the console failed")
            failure = ReachError("An internal error; the log has details.", outcome="unknown")
        await error_response(failure)(scope, receive, send_with_headers)

    return site
