"""The endpoints that register, list and remove agents."""

from __future__ import annotations

from urllib.parse import unquote

from msgspec.structs import replace

from agent_reach.errors import Forbidden
from agent_reach.http.message import Request, Response
from agent_reach.model.agent import AGENT
from agent_reach.model.codec import to_json
from agent_reach.model.names import within
from agent_reach.sidecar.frontends.interface import Sidecar
from agent_reach.sidecar.frontends.parsing import path_of, query_parameters


async def register(sidecar: Sidecar, http: Request) -> Response:
    """Registers an agent, and answers once it can be called."""
    agent, caller = AGENT.from_json(http.body), sidecar.callers.identify(http.headers)
    if caller.parent:
        agent = replace(agent, namespace=agent.namespace or caller.namespace)
        if not within(agent.namespace, caller.namespace):
            raise Forbidden(
                f"An agent may register others only in `{caller.namespace}` and below. Change `namespace`."
            )
    return Response(200, to_json((await sidecar.registrations.register(agent)).to_send()))


async def deregister(sidecar: Sidecar, http: Request) -> Response:
    """Removes one of this sidecar's instances, and answers once its running calls have ended."""
    agent_id = unquote(path_of(http.target, b"/v1/agents/"))
    namespace = query_parameters(http.target, "namespace").get("namespace")
    caller = sidecar.callers.identify(http.headers).namespace
    removed = await sidecar.registrations.deregister(agent_id, namespace, caller)
    return Response(200, to_json(removed.to_send()))


async def list_agents(sidecar: Sidecar, http: Request) -> Response:
    """Lists the instances that the caller may see. Each filter is exact."""
    caller, table = sidecar.callers.identify(http.headers).namespace, sidecar.table
    filters = query_parameters(http.target, "agent_id", "name", "namespace", "capability", "tag")
    # SDK agents ask for themselves every few seconds, so that must not cost a pass over the mesh.
    instances = table.by_id.get(filters["agent_id"], {}) if "agent_id" in filters else table.instances
    listed = []
    for instance in instances.values():
        agent = instance.listed()
        if not table.policy.allows(caller, agent.namespace, ""):
            granted = [c for c in agent.capabilities if table.policy.allows(caller, agent.namespace, c.name)]
            if not granted:
                continue
            used = [schema for c in granted for schema in (c.input_schema, c.output_schema)]
            agent = replace(
                agent, capabilities=granted, schemas={n: s for n, s in agent.schemas.items() if n in used}
            )
        if agent.matches(**filters):
            listed.append(agent)
    listed.sort(key=lambda agent: (agent.namespace, agent.name, agent.agent_id))
    return Response(200, to_json({"agents": [agent.to_send() for agent in listed]}))
