"""The Routing service."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.indexing.models import Models
from agent_reach.control_plane.registry.mirror import Mirror
from agent_reach.control_plane.services.calls import (
    Context,
    calling_sidecar,
    has_certificate,
    token_claims,
    typed_errors,
)
from agent_reach.errors import Forbidden, InvalidRequest
from agent_reach.model.names import within
from agent_reach.v1 import routing_pb2 as pb
from agent_reach.v1.routing_pb2_grpc import RoutingServicer

if TYPE_CHECKING:
    from agent_reach.control_plane.routing.index import Entry


class RoutingService(RoutingServicer):
    def __init__(self, tokens: Tokens, mirror: Mirror, models: Models) -> None:
        self._tokens, self._mirror, self._models = tokens, mirror, models

    @typed_errors
    async def Match(self, request: pb.MatchRequest, context: Context) -> pb.MatchResponse:
        sidecar = calling_sidecar(context) if has_certificate(context) else None
        scope = sidecar.scope if sidecar else token_claims(context, self._tokens).scope
        caller = request.caller_namespace or scope
        if not within(caller, scope):
            raise Forbidden(
                f"This credential acts only within `{scope}`. Use a token for the other namespace."
            )
        if not request.query.strip():
            raise InvalidRequest("The query is empty. Say in plain words what is wanted.")
        settings = self._mirror.policy.for_target(
            request.namespace, request.agent, request.capability
        ).routing
        while True:
            found = await (await self._models.serving()).search(
                request.query,
                caller=caller,
                sidecar_id=sidecar.id if sidecar else None,
                k=settings.recall_k,
                wanted=_narrowing(request),
                tags=list(request.tags),
            )
            if found:
                break
            await asyncio.sleep(0)  # the model was retired meanwhile: let its successor take over
        result, complete = found
        matches = [
            pb.CapabilityMatch(
                namespace=match.entry.namespace,
                agent=match.entry.agent,
                capability=match.entry.capability,
                similarity=match.similarity,
                parts=match.parts,
            )
            for match in result.matches
        ]
        return pb.MatchResponse(matches=matches, threshold=result.threshold, complete=complete)


def _narrowing(request: pb.MatchRequest) -> Callable[[Entry], bool] | None:
    namespace, agent, capability = request.namespace, request.agent, request.capability
    excluded = set(request.excluded_agents)

    def wanted(entry: Entry) -> bool:
        return (
            within(entry.namespace, namespace)
            and agent in ("", entry.agent)
            and capability in ("", entry.capability)
            and f"{entry.namespace}/{entry.agent}" not in excluded
        )

    return wanted if namespace or agent or capability or excluded else None
