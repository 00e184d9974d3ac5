"""An MCP call made directly and through two sidecars, to one server on the official SDK.

One client sends 1 KB at a time, in the stateless version, and checks that it came back.
"""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx
import uvicorn

from agent_reach.sidecar.mcp import wire
from benchmarks.processes import let_settle, listening
from benchmarks.protocols.turns import Way, compare
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh
from tests.protocols.mcp_peer import server_for

PAYLOAD = {"text": "refund invoice INV-7 " * 48}


class _Shout:
    async def run(self, payload: dict, _meta: dict) -> dict:
        return {"text": payload["text"].upper()}


def run(folder: Path, options: Namespace) -> None:
    (port,) = free_ports(1)
    direct = f"http://127.0.0.1:{port}/mcp"
    with ExitStack() as stack:
        stack.enter_context(listening([sys.executable, "-m", __spec__.name, str(port)], port))
        mesh = stack.enter_context(Mesh(folder))
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        far.register(name="echo", endpoint=f"mcp+{direct}")
        near.wait_for_agent("echo")
        let_settle(mesh.controls[0].process.pid)
        http = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        sidecars = (near.process.pid, far.process.pid)
        named = {"agent": "echo", "capability": "work", "payload": PAYLOAD}

        def sends(request: httpx.Request) -> Callable[[], str]:
            return lambda: http.send(request).text

        ways = {
            "direct": Way(sends(_tool_call(http, direct, "work", PAYLOAD))),
            "/v1/send": Way(sends(http.build_request("POST", f"{near.url}/v1/send", json=named)), sidecars),
            "/mcp": Way(sends(_tool_call(http, f"{near.url}/mcp", "call", named)), sidecars),
        }
        compare(f"MCP {wire.STATELESS}", ways, PAYLOAD["text"].upper(), options)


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


if __name__ == "__main__":
    app = server_for(_Shout()).streamable_http_app()
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
