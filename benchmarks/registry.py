"""How fast a change crosses a mesh on a real etcd, and what a sidecar takes to start and to hold it.

The mesh holds 100 agents throughout, each with a schema. A change is timed from before its request is sent
to one sidecar until the answer that shows it at the other, which is asked without a pause; the time
includes those requests. A start is timed from before the process exists until `/readyz` answers 200.
Memory is read once every agent has been called.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.backend import echo_backend
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import let_settle, resident_megabytes
from benchmarks.table import print_table
from benchmarks.workload import CAPABILITY, SMALL, agent_document
from tests.harness.etcd import Etcd
from tests.harness.mesh import Mesh, Sidecar

AGENTS = 100
CHANGES_A_ROUND = 10


def run(folder: Path, options: Namespace) -> None:
    with echo_backend() as port, Etcd(folder / "etcd") as etcd, Mesh(folder, etcd.urls) as mesh:
        caller, host = mesh.add_sidecar(), mesh.add_sidecar()
        endpoint = f"http://127.0.0.1:{port}/invoke"
        for number in range(AGENTS):
            _arrive(f"resident_{number}", endpoint, host, caller)
        let_settle(mesh.controls[0].process.pid)
        memory = [resident_megabytes(sidecar.process.pid) for sidecar in (caller, host)]

        arrivals, departures = [], []
        for name in (f"visitor_{number}" for number in range(options.rounds * CHANGES_A_ROUND)):
            arrivals.append(_milliseconds(_arrive, name, endpoint, host, caller))
            agent_id = host.agents(name=name)[0]["agent_id"]
            departures.append(_milliseconds(_depart, agent_id, host, caller))

        starts = []
        for _ in range(options.rounds):
            starts.append(_milliseconds(mesh.add_sidecar))
            mesh.sidecars[-1].stop()

    rows = {
        "registered at one sidecar, to called from another (ms)": _spread(arrivals),
        "removed at one, to gone from the other (ms)": _spread(departures),
        "a new sidecar, from start to ready (ms)": _spread(starts),
        "resident memory, the sidecar that calls them (MB)": _spread(memory[:1]),
        "resident memory, the sidecar that hosts them (MB)": _spread(memory[1:]),
    }
    print_table(f"A mesh of {AGENTS} agents on etcd", rows)


def _arrive(name: str, endpoint: str, host: Sidecar, caller: Sidecar) -> None:
    def answers() -> bool:
        headers = {"content-type": "application/json"}
        reply = caller.http.post(f"/v1/call/{name}/{CAPABILITY}", content=SMALL, headers=headers)
        if reply.status_code not in (200, 404):
            raise BenchmarkFailed(f"A call to {name} got {reply.status_code} {reply.text:.500}")
        return reply.status_code == 200

    host.register(**agent_document(endpoint, name))
    _spin_until(answers, f"{name} to answer")


def _depart(agent_id: str, host: Sidecar, caller: Sidecar) -> None:
    host.http.delete(f"/v1/agents/{agent_id}").raise_for_status()
    _spin_until(lambda: not caller.agents(agent_id=agent_id), f"{agent_id} to be gone")


def _spin_until(condition: Callable[[], bool], what: str) -> None:
    """The harness's `wait_for` sleeps for as long as a change may take, which would blur the figure."""
    deadline = time.monotonic() + 20
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkFailed(f"It waited 20 s for {what}.")


def _milliseconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1e3


def _spread(values: list[float]) -> dict[str, str]:
    return {"median": f"{median(values):,.1f}", "worst": f"{max(values):,.1f}", "samples": str(len(values))}
