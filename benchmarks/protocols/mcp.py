"""An MCP call made directly and through two sidecars, to one server on the official SDK.

One client sends 1 KB at a time, in the stateless version, and checks that it came back.
"""

import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import uvicorn

from agent_reach.sidecar.mcp import wire
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import cpu_seconds, let_settle, listening
from benchmarks.table import print_table
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh
from tests.protocols.mcp_peer import server_for

PAYLOAD = {"text": "refund invoice INV-7 " * 48}
WARM_UP, ROUNDS, CALLS = 50, 5, 200


class _Shout:
    async def run(self, payload: dict, _meta: dict) -> dict:
        return {"text": payload["text"].upper()}


def run(folder: Path, options: object) -> None:
    (port,) = free_ports(1)
    direct = f"http://127.0.0.1:{port}/mcp"
    with ExitStack() as stack:
        server = stack.enter_context(listening([sys.executable, "-m", __spec__.name, str(port)], port))
        mesh = stack.enter_context(Mesh(folder))
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        far.register(name="echo", endpoint=f"mcp+{direct}")
        near.wait_for_agent("echo")
        let_settle(mesh.controls[0].process.pid)
        http = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        sidecars = (near.process.pid, far.process.pid)
        named = {"agent": "echo", "capability": "work", "payload": PAYLOAD}
        paths = {
            "direct (the server's own CPU)": (_tool_call(http, direct, "work", PAYLOAD), (server,)),
            "/v1/send, two sidecars": (
                http.build_request("POST", f"{near.url}/v1/send", json=named),
                sidecars,
            ),
            "/mcp, two sidecars": (_tool_call(http, f"{near.url}/mcp", "call", named), sidecars),
        }
        cpu, latencies = dict.fromkeys(paths, 0.0), {name: [] for name in paths}
        for request, _ in paths.values():
            _time_calls(http, request, WARM_UP)
        # The paths take turns, so that a busy spell of the machine falls on all of them.
        for _ in range(ROUNDS):
            for name, (request, pids) in paths.items():
                before = sum(map(cpu_seconds, pids))
                latencies[name] += _time_calls(http, request, CALLS)
                cpu[name] += (sum(map(cpu_seconds, pids)) - before) / (ROUNDS * CALLS)
    rows = {
        name: {
            "CPU a call": f"{cpu[name] * 1e6:,.0f} µs",
            "median": f"{statistics.median(latencies[name]) * 1e3:.2f} ms",
        }
        for name in paths
    }
    print_table(f"MCP {wire.STATELESS}, 1 KB of text, {ROUNDS * CALLS:,} calls, one at a time", rows)


def _tool_call(http: httpx.Client, url: str, tool: str, arguments: dict) -> httpx.Request:
    meta = {wire.VERSION_KEY: wire.STATELESS, wire.CAPABILITIES_KEY: {}}
    headers = {
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": wire.STATELESS,
        "mcp-method": "tools/call",
        "mcp-name": tool,
    }
    body = wire.framed(
        id=1, method="tools/call", params={"name": tool, "arguments": arguments, "_meta": meta}
    )
    return http.build_request("POST", url, headers=headers, content=body)


def _time_calls(http: httpx.Client, request: httpx.Request, count: int) -> list[float]:
    latencies = []
    for _ in range(count):
        started = time.perf_counter()
        response = http.send(request)
        latencies.append(time.perf_counter() - started)
        if PAYLOAD["text"].upper() not in response.text:
            raise BenchmarkFailed(f"{request.url} did not give the server's answer: {response.text:.500}")
    return latencies


if __name__ == "__main__":
    app = server_for(_Shout()).streamable_http_app()
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
