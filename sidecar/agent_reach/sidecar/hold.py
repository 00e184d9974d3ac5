"""The `--hold` port. An app's `preStop` hook waits here, so that its SIGTERM comes after its last call.

The kubelet makes that request from outside the pod, so it cannot be allowed to start a drain itself.
"""

from __future__ import annotations

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.waiting import poll_until
from agent_reach.http.message import Request, Response
from agent_reach.http.server import HttpServer
from agent_reach.sidecar.frontends.http.server import LocalApi

# A pod's hooks start together. With no drain by then, only the app is being restarted.
_START_SECONDS = 5


async def serve_hold(address: Address, api: LocalApi, drain_seconds: float) -> HttpServer:
    async def handle(_: Request) -> Response:
        sidecar = await api.sidecar(0)
        await poll_until(lambda: sidecar.draining, _START_SECONDS)
        if sidecar.draining:
            await sidecar.drain(drain_seconds)
        return Response(204)

    server = HttpServer(handle)
    try:
        await server.start(*address)
    except OSError as error:
        raise address.cannot_listen(error, "--hold") from None
    return server
