"""Puts traffic, faults and recording together, and reports the verdict."""

import asyncio
import os
import random
from collections import Counter

import msgspec
import pytest

from agent_reach.http.client import IDLE_SECONDS
from tests.system.robustness import checkers, faults
from tests.system.robustness.recording import record_files, record_memory, record_state
from tests.system.robustness.traffic import Traffic, change


def chosen_seed(default=None):
    """A seed fixes the faults, their order and the calls. It cannot fix how processes interleave."""
    return int(os.environ.get("SOAK_SEED") or default or random.randrange(1, 10**6))


async def run_under_faults(cluster, history, seed, *, calls, fault_count, rate, holds):
    """Adds a round to `history`, with at least so many calls and faults."""
    fault_count += len(history.faults)
    async with Traffic(history, seed).flowing(cluster.clients, rate, cluster.hosts) as traffic:

        def enough():
            return traffic.sent >= calls and len(history.faults) >= fault_count

        await faults.inject(cluster, history, seed, holds=holds, until=enough)
    await finish(history, cluster)


async def finish(history, cluster):
    """Lets the cluster come to rest. A sidecar that joins only now shows what the store really holds."""
    await _come_to_rest(history, [*cluster.clients, await cluster.add_bare_sidecar("newcomer")])
    await asyncio.to_thread(cluster.mesh.sidecars[-1].stop)
    record_files(history, cluster)


async def measure_memory(history, cluster):
    """First removes the guests that stayed, so that every reading is of a mesh with the same agents."""
    for host in cluster.hosts:
        for agent_id in history.routes.get(host.name, ()):
            if agent_id.startswith("guest") and agent_id.endswith(host.name):
                history.changes.append(await change(host, {"agent_id": agent_id}, present=False))
    await _come_to_rest(history, cluster.clients)
    await asyncio.sleep(2 * IDLE_SECONDS + 0.5)  # until every pool has closed its idle connections
    record_files(history, cluster)
    await record_memory(history, cluster)


async def _come_to_rest(history, clients):
    history.routes, history.counters = {}, {}
    await record_state(
        history, clients, until=lambda: not checkers.violations(history, checkers.AT_REST), patience=45
    )


def judge(history, cluster, *also):
    if found := checkers.violations(history, (*checkers.ALWAYS, *also)):
        file = cluster.mesh.folder / "history.json"
        file.write_bytes(msgspec.json.encode(history))
        lines = [f"{name} ({len(each)}): {one}" for name, each in found.items() for one in each[:5]]
        pytest.fail("\n".join([*lines, f"The history is {file}, beside the servers' logs."]), pytrace=False)


def summary(history, seed):
    sent = [call for call in history.calls if call.outcome != "not_sent"]
    keyed, acknowledged = sum(c.keyed for c in sent), sum(c.acknowledged for c in history.changes)
    seconds = max(call.ended for call in sent) - min(call.started for call in sent)
    latest = max(late for _, late in checkers.lateness(history, checkers.MAX_TRANSIT_SECONDS))
    lines = [
        f"{len(sent):,} calls ({keyed:,} keyed), {len(history.executions):,} executions, {seconds:.0f} s",
        *_tally(f"{call.outcome} {call.code}" for call in sent),
        f"{len(history.faults)} faults",
        *_tally(fault.kind for fault in history.faults),
        f"{acknowledged} of {len(history.changes)} registrations and removals acknowledged",
        f"The latest answer had {-latest:.2f} s to spare",
    ]
    return "\n".join([*lines, *memory_summary(history), f"Seed {seed}; SOAK_SEED={seed} repeats it"])


def memory_summary(history):
    for server, readings in history.memory.items():
        for unit in checkers.MAX_GROWTH_PER_CALL:
            rounds = "".join(f"{growth:9.2f}" for growth in checkers.growth_per_call(readings, unit))
            yield f"{rounds}  {unit} that {server} gained for each call, by round"


def _tally(names):
    return [f"{count:9,}  {name}" for name, count in Counter(names).most_common()]
