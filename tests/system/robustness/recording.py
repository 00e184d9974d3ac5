"""Reads into a history what only the cluster can tell: journals, routes, counters, memory and logs."""

import asyncio
import time

import msgspec
import psutil

from tests.system.robustness.history import Call, Execution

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


async def keep_recording_memory(history, cluster):
    edge, control = cluster.mesh.sidecars[0], cluster.mesh.controls[0]
    servers = {"edge": edge, "host0": cluster.hosts[0].sidecar, "control0": control}
    while True:
        for name, server in servers.items():
            megabytes = psutil.Process(server.process.pid).memory_info().rss / 1e6
            history.memory.setdefault(name, []).append(megabytes)
        await asyncio.sleep(1)
