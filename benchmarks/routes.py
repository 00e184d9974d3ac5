"""What the size of its route table costs a real sidecar: 50 capabilities beside 50,000.

Each size has a mesh of its own, and they take turns. An agent has 50 capabilities, each with its own name
and a schema. CPU time is the calling sidecar's. A change is a new agent, and includes saving the table.
A start is timed from before the process exists until it is ready and connected.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.backend import echo_backend
from benchmarks.catalogue import catalogue_document
from benchmarks.crowd import crowd_of
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import cpu_seconds, let_settle, resident_megabytes
from benchmarks.table import print_table
from benchmarks.workload import SMALL, agent_document
from tests.harness.mesh import Mesh
from tests.harness.waiting import wait_for
from tests.system.robustness.no_model import without_a_model

SIZES = (50, 50_000)
CAPABILITIES_EACH = 50
CALLS_A_ROUND = 2000
SLIPS_A_ROUND = 50
CHANGES_A_ROUND = 5


class _Site:
    """A mesh with that many capabilities. One agent is at a real sidecar, and the rest at light ones."""

    def __init__(self, folder: Path, size: int, endpoint: str, cleanup: ExitStack) -> None:
        folder.mkdir()
        self._mesh, self._endpoint = cleanup.enter_context(Mesh(folder)), endpoint
        control, agents = self._mesh.add_control(*without_a_model(folder)), size // CAPABILITIES_EACH
        self._host, self._visitors = self._mesh.add_sidecar(), 0
        self._host.register(**catalogue_document(endpoint, agents - 1, CAPABILITIES_EACH, agents))
        self._called = f"/v1/call/agent_{agents - 1}/order_{agents - 1}_0"
        crowd = cleanup.enter_context(crowd_of(2, folder / "crowd", control))
        crowd.host_agents(agents - 1, CAPABILITIES_EACH, wordings=agents)
        crowd.wait_in_step(agents)
        began = time.monotonic()
        self._caller = self._mesh.add_sidecar()
        self.first_start = time.monotonic() - began
        self._call()
        let_settle(self._caller.process.pid)
        self.megabytes = resident_megabytes(self._caller.process.pid)

    def call(self) -> float:
        return self._cpu_of(self._call, CALLS_A_ROUND)

    def slip(self) -> float:
        return self._cpu_of(self._slip, SLIPS_A_ROUND)

    def change(self) -> float:
        return self._cpu_of(self._change, CHANGES_A_ROUND)

    def restart(self) -> float:
        self._caller.kill()
        began = time.monotonic()
        self._caller.start().wait_ready()
        wait_for(lambda: self._caller.http.get("/readyz").json()["control_plane"] == "connected")
        return time.monotonic() - began

    def _cpu_of(self, action: Callable[[], None], times: int) -> float:
        before = cpu_seconds(self._caller.process.pid)
        for _ in range(times):
            action()
        return (cpu_seconds(self._caller.process.pid) - before) / times

    def _call(self) -> None:
        headers = {"content-type": "application/json"}
        self._caller.http.post(self._called, content=SMALL, headers=headers).raise_for_status()

    def _slip(self) -> None:
        problem = self._caller.send(capability="odrer_0_7").json()
        if problem.get("near", [])[:1] != ["order_0_7"]:
            raise BenchmarkFailed(f"A slip in a name got {problem}")

    def _change(self) -> None:
        self._visitors += 1
        file = self._caller.data / "routes.json"
        saved_at = file.stat().st_mtime_ns
        self._host.register(**agent_document(self._endpoint, f"visitor_{self._visitors}"))
        wait_for(lambda: file.stat().st_mtime_ns != saved_at)


def run(folder: Path, options: Namespace) -> None:
    with echo_backend() as port, ExitStack() as cleanup:
        endpoint = f"http://127.0.0.1:{port}/invoke"
        sites = [_Site(folder / str(size), size, endpoint, cleanup) for size in SIZES]

        def in_turns(measure: Callable[[_Site], float], scale: float) -> list[float]:
            rounds = [[measure(site) * scale for site in sites] for _ in range(options.rounds)]
            return [median(column) for column in zip(*rounds, strict=True)]

        figures = {
            "CPU for a call by name (µs)": in_turns(_Site.call, 1e6),
            "CPU for an unknown name, with near names (ms)": in_turns(_Site.slip, 1e3),
            "CPU for one change (ms)": in_turns(_Site.change, 1e3),
            "a first start, with a snapshot (ms)": [site.first_start * 1e3 for site in sites],
            "a start from the saved table (ms)": in_turns(_Site.restart, 1e3),
            "resident memory (MB)": [site.megabytes for site in sites],
        }
    rows = {
        label: {f"{size:,}": f"{figure:,.1f}" for size, figure in zip(SIZES, row, strict=True)}
        for label, row in figures.items()
    }
    print_table("A sidecar, by the capabilities in its table", rows)
    each = (sites[1].megabytes - sites[0].megabytes) / (SIZES[1] - SIZES[0]) * 1e3
    print(f"That is {each:.1f} KB of memory a capability.")
