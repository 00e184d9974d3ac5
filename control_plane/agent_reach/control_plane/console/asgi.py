"""Runs an ASGI application behind the server that already answers the probes."""

from __future__ import annotations

import asyncio
from urllib.parse import unquote

from starlette.types import ASGIApp, Message

from agent_reach.http.message import Request, Response, header_lines


async def answer_with(app: ASGIApp, request: Request) -> Response:
    path, _, query = request.target.partition(b"?")
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        # The server leaves the body out itself, and needs it for the length.
        "method": "GET" if request.method == b"HEAD" else request.method.decode(),
        "path": unquote(path.decode("latin-1")),
        "query_string": query,
        "headers": list(request.headers.items()),
    }
    received: asyncio.Queue[Message] = asyncio.Queue()
    received.put_nowait({"type": "http.request", "body": request.body})
    sent: asyncio.Queue[Message] = asyncio.Queue()
    await app(scope, received.get, sent.put)
    start, *pieces = (sent.get_nowait() for _ in range(sent.qsize()))
    head = header_lines((name, value) for name, value in start["headers"] if name != b"content-length")
    return Response(start["status"], b"".join(piece.get("body", b"") for piece in pieces), head)
