"""One agent hangs and is offered ten times its capacity, beside a healthy one on the same two sidecars.

The policy is the default. The agent's capacity is taken to be its 50 slots at a second a call, so it is
offered 500 calls a second, a tenth at high priority and the rest at low. Once its queue is full, the
neighbour's latency is measured, from another process. Then the agent recovers, and notes the order in which
the waiting calls reach it. Each round first measures the neighbour alone.

The slowest refusals are of low-priority calls that had a place in the queue and lost it to a high one.
"""

import asyncio
import functools
import itertools
import json
import multiprocessing
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median, quantiles

import uvloop

from agent_reach._servers.daemon.program import allow_many_sockets
from agent_reach._servers.model.policy import Concurrency
from agent_reach.http.client import Pool
from agent_reach.http.message import JSON_HEADER, Request, Response
from agent_reach.http.server import HttpServer
from benchmarks.backend import echo_backend
from benchmarks.load import BenchmarkFailed, Post
from benchmarks.paced import run_paced
from benchmarks.table import print_table
from benchmarks.workload import AGENT, CAPABILITY, SMALL, agent_document
from tests.harness.mesh import Mesh
from tests.harness.waiting import until
from tests.system.robustness.no_model import without_a_model

SLOTS = Concurrency().max_inflight
OFFERED = 10 * SLOTS
NEIGHBOUR_RATE = 500

Measure = Callable[[], Awaitable[list[float]]]


class _HungAgent:
    def __init__(self) -> None:
        self.recovered = asyncio.Event()
        self.priorities: list[str] = []

    async def handle(self, request: Request) -> Response:
        self.priorities.append(json.loads(request.body))
        await self.recovered.wait()
        return Response(200, b"{}")


class _Flood:
    def __init__(self, url: str) -> None:
        self.refusals: dict[str, list[float]] = {"high": [], "low": []}
        self.stopping = False
        self._pool = Pool(url)

    async def run(self) -> None:
        start = time.perf_counter()
        async with asyncio.TaskGroup() as calls:
            for number in itertools.takewhile(lambda _: not self.stopping, itertools.count()):
                await asyncio.sleep(start + number / OFFERED - time.perf_counter())
                calls.create_task(self._call("low" if number % 10 else "high"))
        self._pool.close()

    async def _call(self, priority: str) -> None:
        start, pool = time.perf_counter(), self._pool
        head = pool.start_of(b"POST", f"/v1/call/hung/work?priority={priority}".encode()) + JSON_HEADER
        connection = pool.take_idle() or await pool.connect(10)
        reply = await connection.exchange(head, json.dumps(priority).encode())
        if reply.status == 503:
            self.refusals[priority].append(time.perf_counter() - start)
        elif reply.status not in (200, 504):
            raise BenchmarkFailed(f"A call to the hung agent got {reply.status} {reply.body[:500]!r}")


def run(folder: Path, options: Namespace) -> None:
    allow_many_sockets()
    with echo_backend() as port, Mesh(folder) as mesh:
        mesh.add_control(*without_a_model(folder))
        rounds = uvloop.run(_take_rounds(mesh, port, options))
    rows = {
        figure: {"median": f"{median(values):,.2f}", "worst": f"{max(values):,.2f}"}
        for figure in rounds[0]
        if (values := [figures[figure] for figures in rounds])
    }
    title = f"A hung agent offered {OFFERED} calls/s, its neighbour {NEIGHBOUR_RATE}"
    print_table(f"{title}: {options.rounds} × {options.seconds} s", rows)


async def _take_rounds(mesh: Mesh, backend_port: int, options: Namespace) -> list[dict[str, float]]:
    server = HttpServer((agent := _HungAgent()).handle)
    await server.start("127.0.0.1", 0)
    caller, target = mesh.add_sidecar(), mesh.add_sidecar()
    work = {"name": "work", "description": "Never answer"}
    target.register(name="hung", endpoint=f"http://127.0.0.1:{server.port}/", capabilities=[work])
    target.register(**agent_document(f"http://127.0.0.1:{backend_port}/invoke"))
    caller.wait_for_agent("hung")
    caller.wait_for_agent(AGENT)

    post = Post(caller.http.base_url.port, f"/v1/call/{AGENT}/{CAPABILITY}", SMALL)
    paced = functools.partial(run_paced, post, rate=NEIGHBOUR_RATE, connections=8, seconds=options.seconds)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        measure = functools.partial(asyncio.get_running_loop().run_in_executor, process, paced)
        await measure()
        rounds = [await _take_round(agent, caller.url, measure) for _ in range(options.rounds)]
    await server.close()
    return rounds


async def _take_round(agent: _HungAgent, url: str, measure_neighbour: Measure) -> dict[str, float]:
    usual = await measure_neighbour()
    agent.recovered.clear()
    agent.priorities.clear()
    flooding = asyncio.create_task((flood := _Flood(url)).run())
    await until(lambda: flood.refusals["low"] or flooding.done())
    beside = await measure_neighbour()
    flood.stopping = True
    agent.recovered.set()
    await flooding

    waited = agent.priorities[SLOTS:]
    last_high = max(place for place, priority in enumerate(waited) if priority == "high")
    refusals = flood.refusals["low"] + flood.refusals["high"]
    return {
        "time to be refused, median (ms)": median(refusals) * 1e3,
        "time to be refused, p99 (ms)": _p99(refusals) * 1e3,
        "low-priority calls refused": len(flood.refusals["low"]),
        "high-priority calls refused": len(flood.refusals["high"]),
        "low-priority calls that waited": waited.count("low"),
        "  and went before the last high one": waited[:last_high].count("low"),
        "the neighbour's usual p99 (ms)": _p99(usual) * 1e3,
        "its p99 beside the hung agent (ms)": _p99(beside) * 1e3,
        "  ÷ its usual": _p99(beside) / _p99(usual),
    }


def _p99(values: list[float]) -> float:
    return quantiles(values, n=100)[98]
