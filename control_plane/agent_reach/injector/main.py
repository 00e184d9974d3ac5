"""The `reach-injector` program."""

from __future__ import annotations

import argparse
import asyncio
import logging
import ssl
from pathlib import Path

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.program import Program
from agent_reach.errors import InvalidRequest, NotFound
from agent_reach.http.message import Request, Response
from agent_reach.http.server import HttpServer
from agent_reach.injector.admission import answer_review
from agent_reach.injector.settings import read_settings

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 5


def main() -> None:
    program = Program("reach-injector", "A Kubernetes webhook that adds the sidecar to labelled pods.")
    program.flag("--listen", "HOST:PORT", "where the API server calls", parse=Address.parse, required=True)
    program.flag("--cert", "FILE", "its TLS certificate", parse=Path, required=True)
    program.flag("--key", "FILE", "that certificate's key", parse=Path, required=True)
    program.flag(
        "--settings", "FILE", "the sidecar's image, control plane and root", parse=Path, required=True
    )
    program.run(_serve)


async def _serve(flags: argparse.Namespace, stopping: asyncio.Event) -> None:
    async def handle(request: Request) -> Response:
        path = request.target.partition(b"?")[0]
        if path == b"/healthz":
            return Response(200, b"{}")
        if (request.method, path) != (b"POST", b"/inject"):
            raise NotFound("The injector serves POST /inject and GET /healthz.")
        # Read each time, since an upgrade changes the ConfigMap under a running pod.
        return Response(200, answer_review(request.body, read_settings(flags.settings)))

    read_settings(flags.settings)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        tls.load_cert_chain(flags.cert, flags.key)
    except OSError as error:
        raise InvalidRequest(
            f"Cannot use {flags.cert} with {flags.key}: {error.strerror}. Check --cert and --key."
        ) from None
    server = HttpServer(handle)
    try:
        await server.start(flags.listen.host, flags.listen.port, tls)
    except OSError as error:
        raise flags.listen.cannot_listen(error, "--listen") from None
    log.info("Listening on %s", flags.listen)
    await stopping.wait()
    await server.close(_DRAIN_SECONDS)
