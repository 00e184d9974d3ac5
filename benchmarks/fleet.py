"""One control plane on a real etcd, with 1,000 sidecars that each host an agent and see the whole mesh.

The sidecars are light ones, in two processes on the same machine. Each capability has a schema. Their
wordings repeat, so that the real model has embedded them in seconds. A change is a new agent at one real
sidecar, timed from before its request is sent until each stream has delivered it. A restart is timed from
before the new process exists until every sidecar is connected, holds no suspect route, and has a change
that was made during the outage.
"""

import time
from argparse import Namespace
from pathlib import Path
from statistics import median, quantiles

from agent_reach.control_plane.registry.presence import LEASE_SECONDS
from benchmarks.backend import echo_backend
from benchmarks.crowd import Crowd, crowd_of
from benchmarks.processes import cpu_seconds, resident_megabytes
from benchmarks.table import print_table
from benchmarks.workload import agent_document
from tests.harness.etcd import Etcd
from tests.harness.mesh import Control, Mesh, Sidecar
from tests.harness.waiting import wait_for

SIDECARS = 1000
CAPABILITIES_EACH = 5
CHANGES_A_ROUND = 4
IDLE_SECONDS = 10  # two heartbeats and a keep-alive


class _Visitors:
    """Registers one new agent after another."""

    def __init__(self, host: Sidecar, endpoint: str) -> None:
        self._host, self._endpoint, self.count = host, endpoint, 0

    def add(self) -> str:
        self.count += 1
        name = f"visitor_{self.count}"
        self._host.register(**agent_document(self._endpoint, "visitor") | {"name": name, "agent_id": name})
        return f"default/{name}"


def run(folder: Path, options: Namespace) -> None:
    with echo_backend() as port, Etcd(folder / "etcd") as etcd, Mesh(folder, etcd.urls) as mesh:
        control = mesh.add_control()
        visitors = _Visitors(mesh.add_sidecar(), f"http://127.0.0.1:{port}/invoke")
        visitors.add()
        alone = _settled_megabytes(control)
        with crowd_of(SIDECARS, folder / "crowd", control) as crowd:
            crowd.wait_in_step(visitors.count)
            connected = _settled_megabytes(control)
            began = time.monotonic()
            crowd.host_agents(SIDECARS, CAPABILITIES_EACH, wordings=20)
            crowd.wait_in_step(SIDECARS + visitors.count)
            filling = time.monotonic() - began
            full = _settled_megabytes(control)

            idle = _share_of_a_core(control, IDLE_SECONDS)
            changes, before = options.rounds * CHANGES_A_ROUND, cpu_seconds(control.process.pid)
            delays = [delay for _ in range(changes) for delay in _change(crowd, visitors)]
            cpu_a_change = (cpu_seconds(control.process.pid) - before) / changes
            restarts = [_restart(control, crowd, visitors, after) for after in (0, LEASE_SECONDS + 1)]

    capabilities = SIDECARS * CAPABILITIES_EACH
    figures = {
        "one change reaching a stream: median (ms)": median(delays),
        "one change reaching a stream: p99 (ms)": quantiles(delays, n=100)[-1],
        "one change reaching a stream: worst (ms)": max(delays),
        "all in step after a kill and a start (s)": restarts[0],
        "the same, after an outage that expires every lease (s)": restarts[1],
        "all in step after all register at once (s)": filling,
        "control plane: CPU when idle (% of a core)": idle * 100,
        "control plane: CPU for one change, a sidecar (µs)": cpu_a_change / SIDECARS * 1e6,
        "control plane: memory with its model and one sidecar (MB)": alone,
        "control plane: memory, a sidecar (KB)": (connected - alone) / SIDECARS * 1e3,
        "control plane: memory, a capability, without vectors (KB)": (full - connected) / capabilities * 1e3,
    }
    rows = {label: {"measured": f"{figure:,.1f}"} for label, figure in figures.items()}
    print_table(f"{SIDECARS:,} sidecars and {capabilities:,} capabilities on etcd", rows)


def _settled_megabytes(control: Control) -> float:
    """Once the model has loaded and embedded what there is."""
    wait_for(lambda: _share_of_a_core(control, 1) < 0.25, 60, "the control plane to settle")
    return resident_megabytes(control.process.pid)


def _share_of_a_core(control: Control, seconds: float) -> float:
    before = cpu_seconds(control.process.pid)
    time.sleep(seconds)
    return (cpu_seconds(control.process.pid) - before) / seconds


def _change(crowd: Crowd, visitors: _Visitors) -> list[float]:
    """Milliseconds, for each sidecar."""
    began = time.monotonic()
    arrivals = crowd.arrivals(visitors.add())
    time.sleep(0.3)  # for the acknowledgements, so that each change finds the mesh at rest
    return [(arrival - began) * 1e3 for arrival in arrivals]


def _restart(control: Control, crowd: Crowd, visitors: _Visitors, outage: float) -> float:
    control.kill()
    time.sleep(outage)
    visitors.add()
    began = time.monotonic()
    control.start()
    crowd.wait_in_step(SIDECARS + visitors.count)
    return time.monotonic() - began
