"""One host's replicas of `teller` and `broker`, which append each execution to a journal.

The entry is written before the work, so that no kill can hide a run. An `order` makes a nested `pay`.
"""

import asyncio
import json
import os
import signal
import sys

import msgspec
import uvloop

from agent_reach.http.message import JSON_HEADER, Response
from agent_reach.http.server import HttpServer
from tests.system.robustness.client import Client
from tests.system.robustness.history import Execution


async def serve(host, port, sidecar_url, journal_path):
    sidecar = Client(host, sidecar_url)
    journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def record(entry):
        os.write(journal, msgspec.json.encode(entry) + b"\n")

    async def handle(request):
        payload, headers, receipt = json.loads(request.body), request.headers, os.urandom(8).hex()
        capability, trace = headers[b"reach-capability"].decode(), headers[b"traceparent"][3:35].decode()
        record(Execution(payload["work"], trace, capability, host, receipt))
        await asyncio.sleep(payload.get("seconds", 0))
        if payload.get("deny_starting"):
            return Response(503, b"{}", JSON_HEADER + b"retry-after: 60\r\n")
        if capability == "order":
            context, timeout = headers[b"reach-context"].decode(), int(headers[b"reach-timeout-ms"]) / 1000
            nested = await sidecar.call(
                "pay", {"work": receipt}, trace=trace, timeout=max(timeout, 0.01), context=context
            )
            record(nested)
            if nested.outcome != "ok":
                return Response(424, msgspec.json.encode(nested))
        return Response(200, msgspec.json.encode({"receipt": receipt}))

    server, stopping = HttpServer(handle), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await server.start("127.0.0.1", int(port))
    print("listening", flush=True)
    await stopping.wait()
    # It leaves the routes before it stops listening, as the SDK does.
    for name in ("broker", "teller"):
        await sidecar.request("DELETE", f"/v1/agents/{name}-{host}")
    await server.close(grace=10)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
