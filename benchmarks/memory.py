"""A sidecar's resident memory in a mesh of 100 agents: idle, and with 1,000 calls of 1 KB in flight.

Each call has a connection of its own, and has reached its agent, which answers none until all have come.
"""

import asyncio
from argparse import Namespace
from pathlib import Path

import uvloop

from agent_reach._servers.daemon.program import allow_many_sockets
from agent_reach.http.client import Pool
from agent_reach.http.message import JSON_HEADER, Request, Response
from agent_reach.http.server import HttpServer
from benchmarks.load import BenchmarkFailed
from benchmarks.processes import resident_megabytes
from benchmarks.table import print_table
from benchmarks.workload import CAPABILITY, SMALL, agent_document
from tests.harness.mesh import Mesh, Sidecar

AGENTS = [f"agent_{number}" for number in range(100)]
IN_FLIGHT = 1000


def run(folder: Path, _options: Namespace) -> None:
    allow_many_sockets()
    with Mesh(folder) as mesh:
        idle, busy = uvloop.run(_measure(mesh.add_sidecar(), mesh.add_sidecar()))
    rows = {"idle, each agent called once": idle, f"more with {IN_FLIGHT:,} calls in flight": busy}
    print_table(
        f"Resident MB, with {len(AGENTS)} agents",
        {
            label: {"caller's": f"{one:.1f}", "agents'": f"{other:.1f}"}
            for label, (one, other) in rows.items()
        },
    )


async def _measure(caller: Sidecar, host: Sidecar) -> tuple[list[float], list[float]]:
    gathering: asyncio.Barrier | None = None
    readings: list[list[float]] = []

    def read_memory() -> list[float]:
        return [resident_megabytes(sidecar.process.pid) for sidecar in (caller, host)]

    async def agent(request: Request) -> Response:
        if gathering and await gathering.wait() == IN_FLIGHT - 1:  # the last to come is the first to go on
            readings.append(read_memory())
        return Response(200, request.body)

    server = HttpServer(agent)
    await server.start("127.0.0.1", 0)
    for name in AGENTS:
        await asyncio.to_thread(host.register, **agent_document(f"http://127.0.0.1:{server.port}/", name))
        await asyncio.to_thread(caller.wait_for_agent, name)
        await _call(caller, name)
    idle, gathering = read_memory(), asyncio.Barrier(IN_FLIGHT)
    await asyncio.gather(*(_call(caller, AGENTS[number % len(AGENTS)]) for number in range(IN_FLIGHT)))
    await server.close()
    return idle, [busy - before for busy, before in zip(readings[0], idle, strict=True)]


async def _call(sidecar: Sidecar, name: str) -> None:
    pool = Pool(f"{sidecar.url}/v1/call/{name}/{CAPABILITY}")
    reply = await (await pool.connect(10)).exchange(pool.start_of(b"POST", pool.target) + JSON_HEADER, SMALL)
    pool.close()
    if reply.status != 200:
        raise BenchmarkFailed(f"A call to {name} got {reply.status} {reply.body[:500]!r}")
