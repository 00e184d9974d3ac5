"""Serves health probes and metrics on the `--http` and `--probes` ports, with no authentication."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from agent_reach._servers.daemon.address import Address
from agent_reach.errors import InvalidRequest, NotFound
from agent_reach.http.message import Request, Response
from agent_reach.http.server import HttpServer
from agent_reach.model.codec import to_json

_METRICS_HEADER = b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n"


@contextlib.asynccontextmanager
async def serving_probes(
    address: Address | None,
    *,
    readiness: Callable[[], Awaitable[object]],
    metrics: Callable[[], Awaitable[bytes]] | None = None,
) -> AsyncIterator[dict[str, str]]:
    """Yields its entry for `write_addresses`. `readiness` raises a `ReachError` that says why not."""
    if address is None:
        yield {}
        return
    name = "http" if metrics else "probes"
    paths = (b"/healthz", b"/readyz", b"/metrics") if metrics else (b"/healthz", b"/readyz")

    async def handle(request: Request) -> Response:
        path = request.target.partition(b"?")[0]
        if path not in paths:
            raise NotFound(
                f"This port serves only {b', '.join(paths[:-1]).decode()} and {paths[-1].decode()}."
            )
        if request.method not in (b"GET", b"HEAD"):
            raise InvalidRequest(f"{path.decode()} takes GET.", status=405)
        if metrics and path == b"/metrics":
            return Response(200, await metrics(), _METRICS_HEADER)
        return Response(200, to_json(await readiness() if path == b"/readyz" else {"ok": True}))

    server = HttpServer(handle)
    try:
        await server.start(*address)
    except OSError as error:
        raise address.cannot_listen(error, f"--{name}") from None
    try:
        yield {name: f"http://{Address(address.host, server.port)}"}
    finally:
        await server.close()
