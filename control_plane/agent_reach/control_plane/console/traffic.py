"""The API behind the map, the agents' pages and the calls' pages."""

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


async def overview(request: ConsoleRequest) -> object:
    statuses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    capabilities: dict[tuple[str, str], set[str]] = defaultdict(set)
    for instance in request.instances():
        statuses[instance.namespace, instance.name][instance.status] += 1
        capabilities[instance.namespace, instance.name].update(one.name for one in instance.capabilities)
    registered = [
        {"namespace": key[0], "agent": key[1], "statuses": counts, "offers": sorted(capabilities[key])}
        for key, counts in statuses.items()
    ]
    return {"now": time.time(), "registered": registered, "traffic": await _traffic(request)}


async def agent(request: ConsoleRequest) -> object:
    namespace, name = request.query.get("namespace", ""), request.query.get("name", "")
    instances = [one for one in request.instances(name=name) if one.namespace == namespace]
    traffic = await _traffic(request, (namespace, name))
    traffic.agents = [one for one in traffic.agents if (one.namespace, one.agent) == (namespace, name)]
    traffic.edges = []
    if not (instances or traffic.agents):
        raise NotFound(f"No agent `{name}` is in `{namespace}`. The Agents page lists them.")
    return {"now": time.time(), "instances": instances, "traffic": traffic, "bounds": LATENCY_BOUNDS}


async def calls(request: ConsoleRequest) -> object:
    page = await request.backend.insight.page(request.claims.scope, _FILTER.from_json(request.body))
    return {"calls": page.calls, "notes": page.notes}


async def chain(request: ConsoleRequest) -> object:
    if not (trace_id := request.query.get("id")):
        raise InvalidRequest("Give the trace's `id`.")
    wanted = CallFilter(trace_id=trace_id, both_halves=True, limit=_MAX_CHAIN)
    page = await request.backend.insight.page(request.claims.scope, wanted)
    return {"hops": chain_tree(page.calls), "notes": page.notes}


async def _traffic(request: ConsoleRequest, only: tuple[str, str] | None = None) -> Traffic:
    window = request.query.get("window", "900")
    if window not in ("300", "900", "3600"):
        raise InvalidRequest("The `window` is 300, 900 or 3600 seconds.")
    return await request.backend.insight.traffic(request.claims.scope, int(window), only)
