"""The ways from a caller to the backend: each is two proxies with mutual TLS between them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.backend import echo_backend
from benchmarks.envoy import envoy_pair
from benchmarks.load import BenchmarkFailed, Post
from benchmarks.processes import let_settle
from benchmarks.workload import AGENT, CAPABILITY, UNCHECKED, agent_document
from tests.harness.mesh import Mesh

SIDECAR_PATHS = {"call": "/v1/call", "send": "/v1/send"}
ENVOY_PATHS = {"envoy-h1": "Envoy HTTP/1.1", "envoy-h2": "Envoy HTTP/2"}
TITLES = SIDECAR_PATHS | ENVOY_PATHS


@dataclass(frozen=True)
class ProxyPair:
    name: str
    port: int
    pids: tuple[int, int]  # the caller's side, then the target's

    def post(self, payload: bytes, capability: str = CAPABILITY) -> Post:
        if self.name != "send":
            return Post(self.port, f"/v1/call/{AGENT}/{capability}", payload)
        envelope = f'{{"agent": "{AGENT}", "capability": "{capability}", "payload": '.encode()
        return Post(self.port, "/v1/send", envelope + payload + b"}")

    def check_echo(self, payload: bytes) -> None:
        """A fast 200 counts only if the payload went there and back."""
        post, headers = self.post(payload), {"content-type": "application/json"}
        reply = httpx.post(post.url, content=post.body, headers=headers, trust_env=False, timeout=30)
        if reply.status_code == 200:
            echoed = reply.json()["result"] if self.name == "send" else reply.json()
            if echoed == json.loads(payload):
                return
        raise BenchmarkFailed(f"{post.url} did not echo the payload: {reply.status_code} {reply.text:.500}")


@contextmanager
def proxy_pairs(
    folder: Path, names: list[str], environment: dict[str, str] | None = None
) -> Iterator[list[ProxyPair]]:
    """Starts what the named paths need. Both sidecar paths use the same two sidecars."""
    with ExitStack() as stack:
        backend_port = stack.enter_context(echo_backend())
        pairs = []
        if by_sidecar := [name for name in SIDECAR_PATHS if name in names]:
            port, pids = _join_sidecars(stack.enter_context(Mesh(folder)), backend_port, environment)
            pairs += [ProxyPair(name, port, pids) for name in by_sidecar]
        for name in (name for name in ENVOY_PATHS if name in names):
            port, pids = stack.enter_context(envoy_pair(folder, backend_port, http2=name == "envoy-h2"))
            pairs.append(ProxyPair(name, port, pids))
        yield pairs


def _join_sidecars(
    mesh: Mesh, backend_port: int, environment: dict[str, str] | None
) -> tuple[int, tuple[int, int]]:
    caller, target = (mesh.add_sidecar(namespace="shop", environment=environment) for _ in range(2))
    agent = agent_document(f"http://127.0.0.1:{backend_port}/invoke")
    agent["capabilities"].append({"name": UNCHECKED, "description": "File an order as it is"})
    target.register(**agent)
    caller.wait_for_agent(AGENT)
    if caller.send(agent=AGENT, capability=CAPABILITY, payload={}).status_code != 422:
        raise BenchmarkFailed(
            "The sidecars did not refuse a bad payload, so they are not checking the schema."
        )
    let_settle(mesh.controls[0].process.pid)
    return caller.http.base_url.port, (caller.process.pid, target.process.pid)
