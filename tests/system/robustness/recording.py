"""Reads into a history what only the cluster can tell: journals, routes, counters, memory and logs."""

import asyncio
import json
import signal
import time
from collections import Counter

import msgspec

from tests.harness.waiting import until
from tests.system.robustness.history import Call, Execution, Memory

_JOURNAL = msgspec.json.Decoder(Call | Execution)


async def record_state(history, clients, *, until, patience):
    """Looks at each sidecar again and again, and keeps the last look: at `until()`, or when time is up."""
    deadline = time.monotonic() + patience
    while True:
        for client in clients:
            _, listed = await client.request("GET", "/v1/agents")
            _, history.counters[client.name] = await client.request("GET", "/v1/status")
            history.routes[client.name] = {a["agent_id"]: a["status"] for a in listed["agents"]}
        if until() or time.monotonic() > deadline:
            return
        await asyncio.sleep(0.2)


def record_files(history, cluster):
    for host in cluster.hosts:
        for entry in _JOURNAL.decode_lines(host.journal.read_bytes()):
            (history.calls if isinstance(entry, Call) else history.executions).append(entry)
        host.journal.write_bytes(b"")
    for server in cluster.mesh.sidecars + cluster.mesh.controls:
        if (start := (log := server.log()).find("Traceback")) >= 0:
            history.tracebacks[server.data.name] = log[start : start + 3000]


async def record_memory(history, cluster):
    """For a cluster at rest whose journals have been read. site/sitecustomize.py answers the signal."""
    via = Counter(call.via for call in history.calls)
    hosted = sum(run.host == "host0" for run in history.executions)
    servers = {
        "edge": (cluster.mesh.sidecars[0], via["edge"]),
        "host0": (cluster.hosts[0].sidecar, via["host0"] + hosted),
        "control0": (cluster.mesh.controls[0], len(history.calls)),
    }
    for name, (server, calls) in servers.items():
        report = cluster.mesh.folder / str(server.process.pid)
        server.process.send_signal(signal.SIGUSR1)
        await until(report.exists)
        history.memory.setdefault(name, []).append(Memory(calls, *json.loads(report.read_text())))
        report.unlink()
