"""How long an operator waits for `reachctl` and for the console's data, on a small mesh and on a large one.

Each agent has ten capabilities, each with a schema. Every agent has been called, and 100 calls a second go
on meanwhile. A command is timed from before its process exists until it has ended, with its output in a
pipe. Queries are matched by counting words, so no time is the embedding model's.
"""

import itertools
import resource
import threading
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx

from agent_reach import ReachClient
from benchmarks.backend import echo_backend
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import cpu_seconds
from benchmarks.table import print_table
from tests.harness.console import add_console, reachctl, visitor
from tests.harness.mesh import Control, Mesh
from tests.harness.waiting import wait_for

SIZES = ((10, 1), (1000, 4))  # agents, sidecars
CALLS_A_SECOND = 100
_VERBS = ("create", "find", "list", "update", "cancel", "approve", "export", "archive", "merge", "audit")
_QUERY = "approve a ledger7 record"
_PAYLOAD = {"id": "INV-7"}
_SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "string"}, "limit": {"type": "integer", "minimum": 1}},
    "required": ["id"],
}


def run(folder: Path, options: Namespace) -> None:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for agents, sidecars in SIZES:
        with busy_mesh(folder / str(agents), agents, sidecars) as mesh, visitor(mesh.controls[0]) as console:
            control = mesh.controls[0]
            for title, action in _actions(mesh, console).items():
                action()
                took = [_time(action, control) for _ in range(options.rounds)]
                waited, own, served = (f"{median(column) * 1e3:,.0f}" for column in zip(*took, strict=True))
                rows[title] |= {
                    f"{agents:,} agents": waited,
                    f"reachctl's CPU ({agents:,})": own,
                    f"control plane's CPU ({agents:,})": served,
                }
    print_table(f"Milliseconds, medians of {options.rounds}", rows)


@contextmanager
def busy_mesh(folder: Path, agents: int, sidecars: int) -> Iterator[Mesh]:
    folder.mkdir()
    with echo_backend() as port, Mesh(folder) as mesh, ThreadPoolExecutor(8) as threads:
        add_console(mesh)
        hosts = [mesh.add_sidecar() for _ in range(sidecars)]
        list(threads.map(lambda n: hosts[n % sidecars].register(**_agent(n, port)), range(agents)))
        wait_for(lambda: all(len(host.agents()) == agents for host in hosts), 60, "every agent")
        clients, done = [ReachClient(host.url) for host in hosts], threading.Event()

        def call(number: int) -> None:
            lap, agent = divmod(number, agents)
            clients[(agent + lap + 1) % sidecars].call(f"agent{agent}", _VERBS[lap % len(_VERBS)], _PAYLOAD)

        def keep_calling() -> None:
            for number in itertools.count(agents):
                if done.wait(1 / CALLS_A_SECOND):
                    return
                call(number)

        list(threads.map(call, range(agents)))
        calling = threads.submit(keep_calling)
        try:
            yield mesh
        finally:
            done.set()
        calling.result()


def _agent(number: int, port: int) -> dict[str, Any]:
    return {
        "name": f"agent{number}",
        "namespace": f"team{number % 20}",
        "endpoint": f"http://127.0.0.1:{port}/invoke",
        "capabilities": [
            {"name": verb, "description": f"{verb} a ledger{number} record", "input_schema": _SCHEMA}
            for verb in _VERBS
        ],
    }


def _actions(mesh: Mesh, console: httpx.Client) -> dict[str, Callable[[], object]]:
    def command(*words: str) -> None:
        if (ended := reachctl(mesh.controls[0], *words)).returncode:
            raise BenchmarkFailed(f"reachctl {words[0]} failed: {ended.stderr:.500}")

    def request(path: str, body: object = None) -> None:
        if not (reply := console.request("GET" if body is None else "POST", path, json=body)).is_success:
            raise BenchmarkFailed(f"{path} answered {reply.status_code}: {reply.text:.500}")

    return {
        "reachctl agents": partial(command, "agents"),
        "reachctl routes": partial(command, "routes"),
        "reachctl describe": partial(command, "describe", "agent7"),
        "reachctl route": partial(command, "route", _QUERY),
        "reachctl top": partial(command, "top"),
        "reachctl tail": partial(command, "tail", "--no-follow", "--last", "100"),
        "console: map, agents": partial(request, "/api/overview"),
        "console: one agent": partial(request, "/api/agent?namespace=team7&name=agent7"),
        "console: calls": partial(request, "/api/calls", {}),
        "console: playground": partial(request, "/api/route", {"query": _QUERY}),
    }


def _time(action: Callable[[], object], control: Control) -> list[float]:
    """Seconds on the clock, of the CPU of commands that ended, and of the control plane's."""

    def read() -> tuple[float, float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), children.ru_utime + children.ru_stime, cpu_seconds(control.process.pid)

    before = read()
    action()
    return [after - start for start, after in zip(before, read(), strict=True)]
