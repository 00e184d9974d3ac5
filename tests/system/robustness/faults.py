"""Seeded faults. Each is a context manager that damages a cluster on entry and repairs it on exit.

They run in three lanes at once, so faults overlap, but never two of a lane. The edge, the first host's
sidecar and the first control plane are never killed, so that a leak has the whole run to show.
"""

import asyncio
import contextlib
import random
import signal
import time
from contextlib import asynccontextmanager

import httpx

from tests.system.robustness.history import Fault


@contextlib.contextmanager
def _frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@asynccontextmanager
async def kill_sidecar(cluster, chance):
    host = chance.choice(cluster.hosts[1:])
    host.sidecar.kill()
    yield host.name
    await asyncio.to_thread(lambda: host.sidecar.start().wait_ready())


@asynccontextmanager
async def kill_agent(cluster, chance):
    host = chance.choice(cluster.hosts)
    host.kill_agent()
    yield host.name
    await host.start_agent()


@asynccontextmanager
async def freeze_sidecar(cluster, chance):
    host = chance.choice(cluster.hosts)
    with _frozen(host.sidecar.process):
        yield host.name


@asynccontextmanager
async def freeze_agent(cluster, chance):
    host = chance.choice(cluster.hosts)
    with _frozen(host.agent):
        yield host.name


@asynccontextmanager
async def reset_sidecar_link(cluster, chance):
    host = chance.choice(cluster.hosts)
    host.link.reset()
    yield host.name


@asynccontextmanager
async def reset_agent_link(cluster, chance):
    host = chance.choice(cluster.hosts)
    host.agent_link.reset()
    yield host.name


@asynccontextmanager
async def lose_sidecar_replies(cluster, chance):
    host = chance.choice(cluster.hosts)
    with host.link.lose_replies():
        yield host.name


@asynccontextmanager
async def lose_agent_replies(cluster, chance):
    host = chance.choice(cluster.hosts)
    with host.agent_link.lose_replies():
        yield host.name


@asynccontextmanager
async def partition_sidecar(cluster, chance):
    """It can call out, but no other sidecar can reach it."""
    host = chance.choice(cluster.hosts)
    with host.link.partition():
        yield host.name
        if chance.random() < 0.5:  # what was sent meanwhile never arrives
            host.link.reset()


@asynccontextmanager
async def kill_control(cluster, chance):
    control = chance.choice(cluster.mesh.controls[1:])
    control.kill()
    yield control.data.name
    await asyncio.to_thread(control.start)


@asynccontextmanager
async def freeze_control(cluster, chance):
    control = chance.choice(cluster.mesh.controls)
    with _frozen(control.process):
        yield control.data.name


@asynccontextmanager
async def partition_control_from_etcd(cluster, chance):
    number = chance.randrange(len(cluster.store_links))
    with contextlib.ExitStack() as stack:
        for link in cluster.store_links[number]:
            stack.enter_context(link.partition())
        yield f"control{number}"


@asynccontextmanager
async def compact_etcd(cluster, chance):
    """While one control plane is cut off, so that the revision which it would resume from is gone."""
    number = chance.randrange(len(cluster.store_links))
    for link in cluster.store_links[number]:
        link.close()
    yield f"control{number}"
    await asyncio.to_thread(_compact, cluster.etcd)
    for link in cluster.store_links[number]:
        await link.open()


def _compact(etcd):
    with httpx.Client(base_url=etcd.leader().url, timeout=20, trust_env=False, verify=False) as http:
        written = http.post("/v3/kv/put", json={"key": "AA=="}).raise_for_status().json()
        http.post("/v3/kv/compaction", json={"revision": written["header"]["revision"]}).raise_for_status()


@asynccontextmanager
async def kill_etcd_leader(cluster, _):
    leader = await asyncio.to_thread(cluster.etcd.leader)
    leader.kill()
    yield leader.data.name
    await asyncio.to_thread(cluster.etcd.start)


LANES = (
    (kill_sidecar, kill_agent, freeze_sidecar, freeze_agent),
    (reset_sidecar_link, reset_agent_link, lose_sidecar_replies, lose_agent_replies, partition_sidecar),
    (kill_control, freeze_control, partition_control_from_etcd, compact_etcd, kill_etcd_leader),
)
KINDS = [fault.__name__ for lane in LANES for fault in lane]


async def inject(cluster, history, seed, *, holds, until):
    """Runs every kind at least once, and goes on until `until()`. A fault lasts for one of `holds`."""

    async def run_lane(number, lane):
        chance, rounds = random.Random(f"faults {number} {seed}"), 0
        while True:
            for fault in chance.sample(lane, len(lane)):
                await asyncio.sleep(chance.uniform(0.2, 1.5))
                if rounds and until():
                    return
                started = time.monotonic()
                async with fault(cluster, chance) as target:
                    await asyncio.sleep(chance.choice(holds))
                history.faults.append(Fault(fault.__name__, target, started, time.monotonic()))
            rounds += 1

    async with asyncio.TaskGroup() as tasks:
        for number, lane in enumerate(LANES):
            tasks.create_task(run_lane(number, lane))
