"""`reach-sidecar-drain`, for a `preStop` hook. It imports little: it shares the sidecar's memory limit."""

from __future__ import annotations

import argparse
import json
import os
import sys
from http.client import HTTPConnection, HTTPException


def main() -> None:
    parser = argparse.ArgumentParser(
        "reach-sidecar-drain",
        description="Takes the agents of this host's sidecar out of the mesh, and waits for their calls. "
        "The agents can still call others.",
    )
    parser.add_argument(
        "--port",
        type=int,
        default=os.environ.get("REACH_PORT") or "8899",
        help="the local API's port (REACH_PORT; default 8899)",
    )
    port = parser.parse_args().port
    if not 0 < port < 65536:
        parser.error(f"--port must be a number from 1 to 65535, got {port}")
    sidecar = HTTPConnection("127.0.0.1", port)
    try:
        sidecar.request("POST", "/v1/drain")
        reply = sidecar.getresponse()
        body = json.load(reply)
    except (OSError, HTTPException, ValueError) as error:
        sys.exit(f"{parser.prog}: No sidecar answered on port {port} ({error}). Check --port.")
    if reply.status != 200:
        sys.exit(f"{parser.prog}: {body['detail']}")
    if left := body["inbound_calls"] + body["queued_calls"]:
        sys.exit(f"{parser.prog}: Calls still running: {left}. To wait longer, raise the sidecar's --drain.")
