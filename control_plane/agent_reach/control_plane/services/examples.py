"""The Examples service."""

from __future__ import annotations

from agent_reach.control_plane.identity.callers import Context, token_claims
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.examples.demand import Demand
from agent_reach.model.names import within
from agent_reach.v1 import examples_pb2 as pb
from agent_reach.v1.examples_pb2_grpc import ExamplesServicer


class ExamplesService(ExamplesServicer):
    def __init__(self, tokens: Tokens, informer: Informer, demand: Demand) -> None:
        self._tokens, self._informer, self._demand = tokens, informer, demand

    async def ListExamples(
        self, request: pb.ListExamplesRequest, context: Context
    ) -> pb.ListExamplesResponse:
        scope, response = token_claims(context, self._tokens).scope, pb.ListExamplesResponse()
        for key, agent, capability, _ in self._demand.subjects().values():
            record = self._informer.examples.get(key)
            if not (record and record.examples and within(agent.namespace, scope)):
                continue
            if agent.matches(name=request.agent, namespace=request.namespace):
                response.capabilities.add(
                    namespace=agent.namespace,
                    agent=agent.name,
                    capability=capability.name,
                    description=capability.description,
                    examples=record.examples,
                    model=record.model,
                )
        return response
