"""Each way of calling a REST agent through two sidecars, beside a direct call to the same agent.

CPU is that of the two sidecars and the control plane. A task's time runs from starting it to having its
result. A nested call is two calls: the second is charged to the root's account, at the other sidecar.
"""

import itertools
import json
import uuid
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.processes import let_settle
from benchmarks.protocols.rest_agent import rest_agent
from benchmarks.protocols.turns import STREAM, Client, Way, compare, envelope
from benchmarks.workload import AGENT, CAPABILITY, agent_document
from tests.harness.mesh import Mesh

_CALL = f"/v1/call/{AGENT}/{CAPABILITY}"
_WORDS = "place an order"


def run(folder: Path, options: Namespace) -> None:
    with ExitStack() as stack:
        mesh = stack.enter_context(Mesh(folder))
        caller, host = mesh.add_sidecar(namespace="shop"), mesh.add_sidecar(namespace="shop")
        port = stack.enter_context(rest_agent(f"{host.url}/v1/call/inner/echo"))
        url = f"http://127.0.0.1:{port}"
        mesh.apply_policy(routing={"confirm": "never"})  # or an order in words would be held
        host.register(**agent_document(url))
        for sidecar, name, path, more in [
            (host, "templated", "/", {"http": {"path": "/{order_id}?currency={currency}"}}),
            (host, "streaming", "/stream", {}),
            (host, "outer", "/relay", {}),
            (caller, "inner", "/", {}),
        ]:
            document = agent_document(url + path, name)
            # Out of the way of the query, which an unsafe capability must win clearly.
            document["capabilities"][0] |= {"name": "echo", "description": "Repeat the text"} | more
            sidecar.register(**document)
        caller.wait_for_agent("outer")
        host.wait_for_agent("inner")
        let_settle(mesh.controls[0].process.pid)
        pids = [server.process.pid for server in mesh.sidecars + mesh.controls]
        agent, sidecar = (stack.enter_context(closing(Client(n))) for n in (port, caller.http.base_url.port))
        ways = {name: Way(call, pids) for name, call in _ways(sidecar).items()}
        direct = {
            "direct": Way(lambda order: agent.ask("/", order)),
            "stream, direct": Way(lambda order: agent.ask("/stream", order)),
        }
        compare("REST", direct | ways, options)


def _ways(sidecar: Client) -> dict[str, Callable[[bytes], bytes]]:
    numbers, repeated = itertools.count(), uuid.uuid4().hex

    def send(order: bytes, agent: str = AGENT, headers: dict[str, str] | None = None) -> bytes:
        return sidecar.ask("/v1/send", envelope(order, agent=agent), headers)

    def task(order: bytes) -> bytes:
        started = sidecar.ask("/v1/tasks", envelope(order, agent=AGENT))
        return sidecar.ask(f"/v1/tasks/{json.loads(started)['id']}?wait=30")

    return {
        "/v1/call": lambda order: sidecar.ask(_CALL, order),
        "/v1/call, with a template": lambda order: sidecar.ask("/v1/call/templated/echo", order),
        "/v1/send": send,
        "HTTP_PROXY": lambda order: sidecar.ask(f"http://{AGENT}.reach/{CAPABILITY}", order),
        "nested": lambda order: sidecar.ask("/v1/call/outer/echo", order),
        "in words, cached": lambda order: sidecar.ask("/v1/send", envelope(order, query=_WORDS)),
        "in words, new": lambda order: sidecar.ask(
            "/v1/send", envelope(order, query=f"{_WORDS} {next(numbers)}")
        ),
        "with a key": lambda order: send(order, headers={"idempotency-key": uuid.uuid4().hex}),
        "with a key, replayed": lambda order: send(
            order, headers={"idempotency-key": f"{repeated}{len(order)}"}
        ),
        "/v1/tasks": task,
        "stream, /v1/send": lambda order: send(order, "streaming", STREAM),
        "stream, collected": lambda order: send(order, "streaming"),
    }
