"""Looks up the names in a request in the route table."""

from __future__ import annotations

from collections.abc import Sequence

from agent_reach.errors import (
    InvalidRequest,
)
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.outbound.call import OutboundCall
from agent_reach.sidecar.routing.lookup import Lookup
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.routing.target import Target


class Resolver:
    def __init__(self, table: RouteTable, lookup: Lookup) -> None:
        self.table, self.lookup = table, lookup

    def named(self, caller: str, request: ReachRequest) -> Sequence[Target]:
        """The targets that the request's names allow; none if it gives only a query."""
        capability = request.capability or request.target_capability
        if request.target_capability and request.target_capability != capability:
            raise InvalidRequest("`capability` and `target_capability` differ. Give only one of them.")
        if request.agent or capability:
            return self.lookup.find(caller, request.namespace, request.agent, capability)
        if not request.query or request.query.isspace():
            raise InvalidRequest(
                "Say who to call: give an `agent`, a `capability`, or a `query` that is not empty."
            )
        return ()

    def current(self, call: OutboundCall, target: Target) -> Target:
        """`target` as the table has it now. The request's `agent` may name one instance of it."""
        replicas = self.table.by_name.get(target.agent, {}).get(target.namespace)
        if replicas and call.options.proxied and not target.capability:
            return self.table.target(replicas, "")
        agent = call.request.agent or target.agent
        return self.lookup.find(call.caller.namespace, target.namespace, agent, target.capability)[0]
