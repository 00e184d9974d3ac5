"""Puts traffic, faults and recording together, and reports the verdict."""

import asyncio
import os
import random
from collections import Counter

import msgspec
import pytest

from tests.system.robustness import checkers, faults
from tests.system.robustness.history import History
from tests.system.robustness.recording import keep_recording_memory, record_files, record_state
from tests.system.robustness.traffic import Traffic


def chosen_seed(default=None):
    """A seed fixes the faults, their order and the calls. It cannot fix how processes interleave."""
    return int(os.environ.get("SOAK_SEED") or default or random.randrange(1, 10**6))


async def run_under_faults(cluster, seed, *, calls, fault_count, rate, holds):
    history = History()
    sampling = asyncio.create_task(keep_recording_memory(history, cluster))
    async with Traffic(history, seed).flowing(cluster.clients, rate, cluster.hosts) as traffic:

        def enough():
            return traffic.sent >= calls and len(history.faults) >= fault_count

        await faults.inject(cluster, history, seed, holds=holds, until=enough)
    sampling.cancel()
    await finish(history, cluster)
    return history


async def finish(history, cluster):
    """Lets the cluster come to rest. A sidecar that joins only now shows what the store really holds."""
    clients = [*cluster.clients, await cluster.add_bare_sidecar("newcomer")]
    await record_state(
        history, clients, until=lambda: not checkers.violations(history, checkers.AT_REST), patience=45
    )
    record_files(history, cluster)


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
    lines = [
        f"{len(sent):,} calls ({keyed:,} keyed), {len(history.executions):,} executions, {seconds:.0f} s",
        *_tally(f"{call.outcome} {call.code}" for call in sent),
        f"{len(history.faults)} faults",
        *_tally(fault.kind for fault in history.faults),
        f"{acknowledged} of {len(history.changes)} registrations and removals acknowledged",
        "Resident MB in each quarter of the run",
    ]
    for name, samples in history.memory.items():
        quarters = "".join(f"{checkers.memory_in(samples, quarter):7.1f}" for quarter in (1, 2, 3, 4))
        lines.append(f"  {name:10}{quarters}")
    return "\n".join([*lines, f"Seed {seed}; SOAK_SEED={seed} repeats it"])


def _tally(names):
    return [f"{count:9,}  {name}" for name, count in Counter(names).most_common()]
