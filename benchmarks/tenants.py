"""Usage: python -m benchmarks.tenants flood|backup.

flood: a quiet tenant's matches, one at a time, beside another tenant's, on the default model.
backup: 10,000 agents of 5 capabilities in `default`, saved on SQLite, restored on etcd and saved again.
No model runs there: 100,000 random vectors of the default model's size are put in the store beforehand.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import grpc

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.rpc.status import from_rpc_error
from agent_reach._servers.rpc.token import Token
from agent_reach.control_plane.replica import SQLITE_FILE
from agent_reach.control_plane.store import layout
from agent_reach.control_plane.store.interface import Put, batches
from agent_reach.control_plane.store.sqlite import SqliteStore
from agent_reach.reachctl.clients.control import ControlClient
from agent_reach.v1.routing_pb2 import MatchRequest
from benchmarks.table import print_table
from tests.control_plane.parts import document
from tests.control_plane.replicas import Client
from tests.harness.etcd import Etcd
from tests.harness.mesh import BIN, Mesh

AGENTS, VECTORS = 10_000, 100_000


def _ask_quietly(address: str, token: Token) -> list[float]:
    """Runs in a process of its own, so that it does not wait for the flood's client."""
    client, times = ControlClient([Address.parse(address)], token), []
    for number in range(100):
        start = time.perf_counter()
        client.match(MatchRequest(query=f"where is my parcel number {number}"), 60)
        times.append((time.perf_counter() - start) * 1e3)
    return times


async def flood(folder: Path, stack: contextlib.AsyncExitStack) -> None:
    control = await Client.connect(stack.enter_context(Mesh(folder)).add_control().data, stack)
    quiet, noisy = await control.sidecar("quiet"), await control.sidecar("noisy")
    for sidecar, number in itertools.product((quiet, noisy), range(100)):
        offered = {"track": f"Tracks parcels of carrier {number}"}
        await sidecar.register(document(f"a{number}", sidecar.identity.scope, offered))
    await asyncio.gather(quiet.match("warm up"), noisy.match("warm up"))
    numbers, outcomes, rows = itertools.count(), Counter[str](), {}

    apart = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    asking = partial(_ask_quietly, control.addresses["listen"], await control.token_for("quiet"))

    async def keep_asking() -> None:
        while True:
            try:
                await noisy.match(f"where is my parcel number {next(numbers)}")
                outcomes["answered"] += 1
            except grpc.aio.AioRpcError as error:
                outcomes[from_rpc_error(error).code] += 1
                await asyncio.sleep(random.uniform(1, 2))  # its Retry-After, with jitter

    for callers in (0, 400, 1000):
        tasks = [asyncio.create_task(keep_asking()) for _ in range(callers)]
        await asyncio.sleep(3)
        times = await asyncio.wrap_future(apart.submit(asking))
        rows[f"beside {callers} callers"] = {
            "median": f"{median(times):.0f}",
            "p95": f"{quantiles(times, n=20)[-1]:.0f}",
            "theirs answered": str(outcomes.pop("answered", 0)),
            "theirs refused": str(outcomes.pop("overloaded", 0)),
        }
        for task in tasks:
            task.cancel()
    print_table("A quiet tenant's matches (ms)", rows)


async def backup(folder: Path, stack: contextlib.AsyncExitStack) -> None:
    (policy := folder / "policy.yaml").write_text(f"routing: {{model: {folder}}}")
    mesh, file, rows = stack.enter_context(Mesh(folder)), folder / "mesh.backup", {}
    (folder / "control0").mkdir()
    store = await SqliteStore.open(folder / "control0" / SQLITE_FILE)
    for batch in batches(range(VECTORS)):
        await store.commit(
            [Put(f"{layout.VECTORS}{n:0140}", layout.wrap(random.randbytes(3072))) for n in batch]
        )
    await store.close()

    def reachctl(label: str, command: str) -> None:
        server, start = mesh.controls[-1], time.perf_counter()
        at = ["--control", server.address, "--token-file", server.token_file]
        subprocess.run([BIN / "reachctl", command, file, "--force", *at], check=True)
        peak = Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        rows[label] = {
            "seconds": f"{time.perf_counter() - start:.1f}",
            "replica's peak MB": str(int(peak) >> 10),
        }

    async with contextlib.AsyncExitStack() as clients:
        sidecar = await (await Client.connect(mesh.add_control("--policy", policy).data, clients)).sidecar()
        for batch in batches(range(AGENTS)):
            documents = (document(f"a{n}", "default", [f"c{n}_{c}" for c in range(5)]) for n in batch)
            await asyncio.gather(*map(sidecar.register, documents))
    reachctl("backup of SQLite", "backup")
    for name, urls in ("etcd", stack.enter_context(Etcd(folder / "etcd")).urls), ("SQLite", None):
        mesh.controls[-1].stop()
        mesh.etcd = urls
        mesh.add_control("--policy", policy)
        reachctl(f"restore to {name}", "restore")
        if urls:
            reachctl("backup of etcd", "backup")
    print_table(f"{AGENTS:,} agents, {file.stat().st_size / 1e6:.0f} MB", rows)


async def main(name: str) -> None:
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        await {"flood": flood, "backup": backup}[name](folder, stack)


if __name__ == "__main__":
    if sys.argv[1:] not in (["flood"], ["backup"]):
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
