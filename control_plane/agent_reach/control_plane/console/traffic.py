"""What the map, the agents' pages and the calls' pages show."""

from __future__ import annotations

import time
from collections import Counter, defaultdict

from agent_reach._servers.model.chain_tree import chain_tree
from agent_reach._servers.model.insight import LATENCY_BOUNDS, CallFilter, Traffic
from agent_reach.control_plane.console.requests import ConsoleRequest
from agent_reach.errors import InvalidRequest, NotFound
from agent_reach.model.codec import Reader

_FILTER = Reader(CallFilter, "filter")
_MAX_CHAIN = 1000  # halves of calls


async def overview(visit: ConsoleRequest) -> object:
    statuses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    capabilities: dict[tuple[str, str], set[str]] = defaultdict(set)
    for instance in visit.instances():
        statuses[instance.namespace, instance.name][instance.status] += 1
        capabilities[instance.namespace, instance.name].update(one.name for one in instance.capabilities)
    registered = [
        {"namespace": key[0], "agent": key[1], "statuses": counts, "offers": sorted(capabilities[key])}
        for key, counts in statuses.items()
    ]
    return {"now": time.time(), "registered": registered, "traffic": await _traffic(visit)}


async def agent(visit: ConsoleRequest) -> object:
    namespace, name = visit.query.get("namespace", ""), visit.query.get("name", "")
    instances = [one for one in visit.instances(name=name) if one.namespace == namespace]
    traffic = await _traffic(visit, (namespace, name))
    traffic.agents = [one for one in traffic.agents if (one.namespace, one.agent) == (namespace, name)]
    traffic.edges = []
    if not (instances or traffic.agents):
        raise NotFound(f"No agent `{name}` is in `{namespace}`. The Agents page lists them.")
    return {"now": time.time(), "instances": instances, "traffic": traffic, "bounds": LATENCY_BOUNDS}


async def calls(visit: ConsoleRequest) -> object:
    records, notes = await visit.backend.insight.calls(visit.claims.scope, _FILTER.from_json(visit.body))
    return {"calls": records, "notes": notes}


async def chain(visit: ConsoleRequest) -> object:
    if not (trace_id := visit.query.get("id")):
        raise InvalidRequest("Give the trace's `id`.")
    wanted = CallFilter(trace_id=trace_id, both_halves=True, limit=_MAX_CHAIN)
    records, notes = await visit.backend.insight.calls(visit.claims.scope, wanted)
    return {"hops": chain_tree(records), "notes": notes}


async def _traffic(visit: ConsoleRequest, only: tuple[str, str] | None = None) -> Traffic:
    window = visit.query.get("window", "900")
    if window not in ("300", "900", "3600"):
        raise InvalidRequest("The `window` is 300, 900 or 3600 seconds.")
    return await visit.backend.insight.traffic(visit.claims.scope, int(window), only)
