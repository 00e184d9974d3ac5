"""An MCP call made directly and through two sidecars, to one server on the official SDK.

The client speaks the stateless version. An MCP agent does not stream, so the stream is a REST agent's.
A tool's result holds the payload twice, so 10 MB is past the mesh's limit.
"""

import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

import uvicorn
from msgspec import Raw

from agent_reach.sidecar.protocols.mcp import wire
from benchmarks.processes import let_settle, listening
from benchmarks.protocols.rest_agent import rest_agent
from benchmarks.protocols.turns import Client, Way, compare, envelope
from tests.harness.etcd import free_ports
from tests.harness.mcp_peer import server_for
from tests.harness.mesh import Mesh


class _Echo:
    async def run(self, payload: dict, _meta: dict) -> dict:
        return payload


def run(folder: Path, options: Namespace) -> None:
    (port,) = free_ports(1)
    with ExitStack() as stack:
        stack.enter_context(listening([sys.executable, "-m", __spec__.name, str(port)], port))
        rest_port, mesh = stack.enter_context(rest_agent()), stack.enter_context(Mesh(folder))
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        far.register(name="streaming", endpoint=f"http://127.0.0.1:{rest_port}/stream")
        far.register(name="echo", endpoint=f"mcp+http://127.0.0.1:{port}/mcp")
        near.wait_for_agent("echo")
        let_settle(mesh.controls[0].process.pid)
        server, local = (stack.enter_context(closing(Client(n))) for n in (port, near.http.base_url.port))
        pids = near.process.pid, far.process.pid
        ways = {
            "direct": Way(lambda order: _call_tool(server, "work", order)),
            "/v1/send": Way(lambda order: local.ask("/v1/send", envelope(order, agent="echo")), pids),
            "/mcp": Way(lambda order: _call_tool(local, "call", envelope(order, agent="echo")), pids),
            "stream, REST agent, /mcp": Way(
                lambda order: _call_tool(local, "call", envelope(order, agent="streaming"), progressToken=1),
                pids,
            ),
        }
        compare(f"MCP {wire.STATELESS}", ways, options)


def _call_tool(client: Client, tool: str, arguments: bytes, **meta: object) -> bytes:
    meta |= {wire.VERSION_KEY: wire.STATELESS, wire.CAPABILITIES_KEY: {}}
    headers = {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": wire.STATELESS,
        "mcp-method": "tools/call",
        "mcp-name": tool,
    }
    params = {"name": tool, "arguments": Raw(arguments), "_meta": meta}
    return client.ask("/mcp", wire.framed(id=1, method="tools/call", params=params), headers)


if __name__ == "__main__":
    app = server_for(_Echo()).streamable_http_app(max_request_body_size=1 << 25)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
