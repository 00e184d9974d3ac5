"""The endpoints that register, list and remove agents."""

from __future__ import annotations

from urllib.parse import unquote

from msgspec.structs import replace

from agent_reach.errors import Forbidden
from agent_reach.http.message import Request, Response
from agent_reach.model.agent import AGENT
from agent_reach.model.codec import to_json
from agent_reach.model.names import within
from agent_reach.sidecar.app import App
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.frontends.http.query import query_parameters


async def register(core: App, http: Request) -> Response:
    agent, origin = AGENT.from_json(http.body), Caller(http.headers, core.identity, core.inbound.visits)
    if origin.parent:
        agent = replace(agent, namespace=agent.namespace or origin.namespace)
        if not within(agent.namespace, origin.namespace):
            raise Forbidden(
                f"An agent may register others only in `{origin.namespace}` and below. Change `namespace`."
            )
    return Response(200, to_json((await core.registrations.register(agent)).to_send()))


async def deregister(core: App, http: Request) -> Response:
    agent_id = unquote(http.target.partition(b"?")[0].removeprefix(b"/v1/agents/"))
    namespace = query_parameters(http.target, "namespace").get("namespace")
    caller = Caller(http.headers, core.identity, core.inbound.visits).namespace
    return Response(
        200, to_json((await core.registrations.deregister(agent_id, namespace, caller)).to_send())
    )


async def list_agents(core: App, http: Request) -> Response:
    caller, table = Caller(http.headers, core.identity, core.inbound.visits).namespace, core.table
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
