"""SDK to SDK through two sidecars under default settings, beside httpx calling FastAPI directly.

Both sides run the same handlers on the same orders, and every reply is checked. uvicorn has uvloop and
httptools, and no access log. CPU is the user and system time of every process on a side: caller and agent,
and for the mesh both sidecars and the control plane too. The sides take turns of half of `--seconds`, so a
busy spell falls on both.
"""

import asyncio
import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import sdk_agents as agents
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import cpu_seconds, let_settle, listening
from benchmarks.sdk_callers import AsyncHttpx, AsyncSdk, Httpx, Sdk
from benchmarks.table import print_table
from benchmarks.workload import LARGE_RECORDS, LARGE_TEXT, SMALL
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh

_WARM_UP_SECONDS = 0.2


class Case(NamedTuple):
    handler: str
    blocking: bool
    at_once: int = 1
    order: bytes = SMALL


CASES = {
    "blocking client, plain handler": Case("plain", blocking=True),
    "blocking client, async handler": Case("coroutine", blocking=True),
    "blocking client, 8 threads": Case("plain", blocking=True, at_once=8),
    "async client, async handler": Case("coroutine", blocking=False),
    "async client, 8 in flight": Case("coroutine", blocking=False, at_once=8),
    "blocking client, 1 MB of text": Case("plain", blocking=True, order=LARGE_TEXT),
    "async client, 1 MB of records": Case("coroutine", blocking=False, order=LARGE_RECORDS),
    f"blocking client, a stream of {agents.EVENTS}": Case("generator", blocking=True),
    f"async client, a stream of {agents.EVENTS}": Case("async_generator", blocking=False),
}


class Side(NamedTuple):
    blocking: Sdk | Httpx
    nonblocking: AsyncSdk | AsyncHttpx
    servers: dict[str, list[int]]

    def cpu(self) -> dict[str, float]:
        used = {part: sum(map(cpu_seconds, pids)) for part, pids in self.servers.items()}
        return {"caller": time.process_time(), **used}


class Tally:
    """What one side spent on one case."""

    def __init__(self) -> None:
        self.latencies: list[float] = []
        self._cpu: dict[str, float] = {}

    def add(self, latencies: list[float], before: dict[str, float], after: dict[str, float]) -> None:
        self.latencies += latencies
        self._cpu = {part: self._cpu.get(part, 0) + after[part] - before[part] for part in before}

    @property
    def cpu_a_call(self) -> dict[str, float]:
        return {part: seconds / len(self.latencies) for part, seconds in self._cpu.items()}


def run(folder: Path, options: Namespace) -> None:
    seconds = options.seconds / 2
    with both_sides(folder) as sides, asyncio.Runner() as runner:
        rows = {
            title: _row(*measure(case, sides, runner, options.rounds, seconds))
            for title, case in CASES.items()
        }
    title = f"µs a call, 1 KB and one at a time unless stated: {options.rounds} × {seconds:g} s"
    print_table(f"The SDK through two sidecars, and httpx to FastAPI. {title}", rows)


@contextmanager
def both_sides(folder: Path) -> Iterator[tuple[Side, Side]]:
    node_port, fastapi_port = free_ports(2)
    serve = [sys.executable, "-m", agents.__name__]
    with Mesh(folder) as mesh:
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        with (
            listening([*serve, str(node_port), far.url], node_port) as node,
            listening([*serve, str(fastapi_port)], fastapi_port) as fastapi,
        ):
            near.wait_for_agent(agents.AGENT)
            let_settle(mesh.controls[0].process.pid)
            between = [server.process.pid for server in mesh.sidecars + mesh.controls]
            direct = f"http://127.0.0.1:{fastapi_port}"
            yield (
                Side(Sdk(near.url), AsyncSdk(near.url), {"agent": [node], "mesh": between}),
                Side(Httpx(direct), AsyncHttpx(direct), {"agent": [fastapi]}),
            )


def measure(
    case: Case, sides: tuple[Side, Side], runner: asyncio.Runner, rounds: int, seconds: float
) -> list[Tally]:
    for side in sides:
        take_turn(case, side, runner, _WARM_UP_SECONDS)
    tallies = [Tally() for _ in sides]
    for _ in range(rounds):
        for side, tally in zip(sides, tallies, strict=True):
            before = side.cpu()
            tally.add(take_turn(case, side, runner, seconds), before, side.cpu())
    return tallies


def take_turn(case: Case, side: Side, runner: asyncio.Runner, seconds: float) -> list[float]:
    """The latency of each call."""
    order, streams = json.loads(case.order), case.handler.endswith("generator")
    expected = {"order_id": order["order_id"], "number": agents.EVENTS - 1} if streams else order
    client = side.blocking if case.blocking else side.nonblocking
    call = client.events if streams else client.ask
    latencies: list[float] = []
    end = time.perf_counter() + seconds

    def record(began: float, reply: Any) -> None:
        latencies.append(time.perf_counter() - began)
        if reply != expected:
            raise BenchmarkFailed(f"{type(client).__name__} got a wrong reply: {reply!r:.500}")

    def keep_calling(_: int) -> None:
        while (began := time.perf_counter()) < end:
            record(began, call(case.handler, order))

    async def keep_awaiting() -> None:
        while (began := time.perf_counter()) < end:
            record(began, await call(case.handler, order))

    async def await_together() -> None:
        await asyncio.gather(*(keep_awaiting() for _ in range(case.at_once)))

    if case.blocking:
        with ThreadPoolExecutor(case.at_once) as threads:
            list(threads.map(keep_calling, range(case.at_once)))
    else:
        runner.run(await_together())
    return latencies


def _row(ours: Tally, theirs: Tally) -> dict[str, str]:
    cpu = [sum(tally.cpu_a_call.values()) for tally in (ours, theirs)]
    latency = [median(tally.latencies) for tally in (ours, theirs)]
    return {
        **{part: _microseconds(seconds) for part, seconds in ours.cpu_a_call.items()},
        "CPU": _microseconds(cpu[0]),
        "direct CPU": _microseconds(cpu[1]),
        "CPU ratio": f"{cpu[0] / cpu[1]:.2f}×",
        "median": _microseconds(latency[0]),
        "direct median": _microseconds(latency[1]),
        "median ratio": f"{latency[0] / latency[1]:.2f}×",
    }


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}"
