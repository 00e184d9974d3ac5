"""Assembles the console: its API, its files, and the headers that every answer carries."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from importlib import metadata
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from agent_reach.control_plane.console import playground, policy_editor, requests, traffic
from agent_reach.control_plane.console.asgi import answer_with
from agent_reach.control_plane.console.frontend import Backend
from agent_reach.control_plane.console.requests import ConsoleRequest
from agent_reach.errors import NotFound, ReachError
from agent_reach.http import message
from agent_reach.http.message import Handler
from agent_reach.model.codec import to_json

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

_HEADERS = (
    b"content-security-policy: default-src 'none'; script-src 'self'; "
    # The hash is that of no text: Plotly adds an empty style element, and fills it by script.
    # Browsers log that they block one more style of Plotly's. The charts here do without it.
    b"style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; "
    b"img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    b"frame-ancestors 'none'\r\n"
    b"x-content-type-options: nosniff\r\nreferrer-policy: no-referrer\r\n"
)


def build_site(backend: Backend) -> Handler:
    def signed_in(name: str) -> Route:
        async def endpoint(request: Request) -> Response:
            return _json(await SIGNED_IN[name](ConsoleRequest(backend, request, await request.body())))

        method, path = name.split()
        return Route(path, endpoint, methods=[method])

    async def sign_in(request: Request) -> Response:
        return _json(requests.sign_in(backend, await request.body()))

    plotly = Path(str(metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    app = Starlette(
        routes=[
            Route("/api/session", sign_in, methods=["POST"]),
            *map(signed_in, SIGNED_IN),
            Route("/plotly.js", lambda _: FileResponse(plotly, headers={"cache-control": "max-age=86400"})),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        middleware=[Middleware(GZipMiddleware, compresslevel=1)],
        exception_handlers={HTTPException: _no_such_path},
    )

    async def handle(request: message.Request) -> message.Response:
        try:
            response = await answer_with(app, request)
        except ReachError as error:
            response = message.problem_response(error)
        response.head += _HEADERS
        if b"cache-control" not in response.head:
            response.head += b"cache-control: no-cache\r\n"
        return response

    return handle


def _json(value: object) -> Response:
    return Response(to_json(value), media_type="application/json", headers={"cache-control": "no-store"})


async def _no_such_path(_: Request, __: Exception) -> Response:
    raise NotFound("This port serves the console at /, and /healthz, /readyz and /metrics.")
