"""Each way of calling a REST agent through two sidecars, beside a direct call to the same agent.

One client sends a 1 KB order at a time, and checks that it came back. CPU is the user and system time of
the two sidecars and the control plane. A task's time runs from starting it to having its result.
"""

import http.client
import json
import uuid
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.backend import echo_backend
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import let_settle
from benchmarks.protocols.turns import Way, compare
from benchmarks.workload import AGENT, CAPABILITY, SMALL, agent_document
from tests.harness.mesh import Mesh

_ORDER = json.loads(SMALL)
_ENVELOPE = json.dumps({"agent": AGENT, "capability": CAPABILITY, "payload": _ORDER}).encode()


class _Client(http.client.HTTPConnection):
    def ask(self, target: str, body: bytes | None = None, **headers: str) -> Any:
        self.request("POST" if body else "GET", target, body, {"content-type": "application/json", **headers})
        response = self.getresponse()
        text = response.read()
        if response.status not in (200, 202):
            raise BenchmarkFailed(f"{target} answered {response.status}: {text[:500]!r}")
        return json.loads(text)


def run(folder: Path, options: Namespace) -> None:
    with echo_backend() as port, Mesh(folder) as mesh:
        caller, host = mesh.add_sidecar(namespace="shop"), mesh.add_sidecar(namespace="shop")
        endpoint = f"http://127.0.0.1:{port}/invoke"
        templated = agent_document(endpoint, "templated")
        templated["capabilities"][0]["http"] = {"path": "/{order_id}?currency={currency}"}
        for document in (agent_document(endpoint), templated):
            host.register(**document)
            caller.wait_for_agent(document["name"])
        let_settle(mesh.controls[0].process.pid)
        pids = [server.process.pid for server in mesh.sidecars + mesh.controls]

        with (
            closing(_Client("127.0.0.1", port)) as agent,
            closing(_Client("127.0.0.1", caller.http.base_url.port)) as sidecar,
        ):
            ways = {name: Way(call, pids) for name, call in _ways(agent, sidecar).items()}
            compare("REST", ways, _ORDER["lines"][-1]["sku"], options)


def _ways(agent: _Client, sidecar: _Client) -> dict[str, Callable[[], Any]]:
    def keyed() -> Any:
        return sidecar.ask("/v1/send", _ENVELOPE, **{"idempotency-key": uuid.uuid4().hex})["result"]

    def task() -> Any:
        started = sidecar.ask("/v1/tasks", _ENVELOPE)
        return sidecar.ask(f"/v1/tasks/{started['id']}?wait=30").get("reply", {}).get("result")

    return {
        "direct": lambda: agent.ask("/invoke", SMALL),
        "/v1/call": lambda: sidecar.ask(f"/v1/call/{AGENT}/{CAPABILITY}", SMALL),
        "/v1/call, with a template": lambda: sidecar.ask(f"/v1/call/templated/{CAPABILITY}", SMALL),
        "/v1/send": lambda: sidecar.ask("/v1/send", _ENVELOPE)["result"],
        "HTTP_PROXY": lambda: sidecar.ask(f"http://{AGENT}.reach/{CAPABILITY}", SMALL),
        "/v1/send, with a key": keyed,
        "/v1/tasks": task,
    }
