"""The Routing service."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from agent_reach._servers.model.identity import tenant_of
from agent_reach.control_plane.identity.callers import Context, calling_sidecar, has_certificate, token_claims
from agent_reach.control_plane.identity.tokens import Tokens
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.examples.priority import ActiveSearches
from agent_reach.control_plane.routing.feedback.labels import is_labelled
from agent_reach.control_plane.routing.feedback.store import FeedbackStore, Listed
from agent_reach.control_plane.routing.indexing.models import Models
from agent_reach.control_plane.routing.indexing.search_request import SearchRequest
from agent_reach.control_plane.routing.indexing.worker_pools import SEARCHING
from agent_reach.control_plane.routing.llm.escalation import escalate
from agent_reach.control_plane.routing.metrics import SearchMetrics
from agent_reach.errors import DeadlineExceeded, Forbidden, InvalidRequest, Overloaded
from agent_reach.model.names import check_namespace, within
from agent_reach.v1 import routing_pb2 as pb
from agent_reach.v1.routing_pb2_grpc import RoutingServicer

if TYPE_CHECKING:
    from agent_reach.control_plane.routing.indexing.indexes import Searchable

MAX_INDEX_WAIT = 2  # seconds that a match waits for other sidecars' registrations
_RETURN_SECONDS = 0.2  # kept back from a deadline, so that the answer arrives before it


class RoutingService(RoutingServicer):
    def __init__(
        self,
        tokens: Tokens,
        informer: Informer,
        models: Models,
        feedback: FeedbackStore,
        metrics: SearchMetrics,
        active: ActiveSearches,
    ) -> None:
        self._tokens, self._informer, self._models, self._feedback = tokens, informer, models, feedback
        self._metrics, self._active = metrics, active
        self._searches: Counter[str] = Counter()  # by tenant

    async def Match(self, request: pb.MatchRequest, context: Context) -> pb.MatchResponse:
        with self._metrics.measuring(), self._active.searching():
            response = await self._match(request, context)
        self._metrics.record_result(response)
        return response

    async def _match(self, request: pb.MatchRequest, context: Context) -> pb.MatchResponse:
        caller, sidecar_id = self._identify(request.caller_namespace, context)
        query, tags, policy = request.query, list(request.tags), self._informer.policy
        if not query.strip():
            raise InvalidRequest("The query is empty. Say in plain words what is wanted.")
        search = SearchRequest(
            policy=policy,
            caller=caller,
            sidecar_id=sidecar_id,
            namespace=request.namespace,
            agent=request.agent,
            capability=request.capability,
            excluded_agents=frozenset(request.excluded_agents),
        )
        deadline = _deadline(context)
        k = policy.for_target(request.namespace, request.agent, request.capability).routing.recall_k
        with self._search_slot(tenant := tenant_of(caller)):
            ready = await self._searchable(search, deadline - time.monotonic())
            notes = self._models.notes()
            found = await SEARCHING.run(
                lambda: ready.index.search(query, k=k, allowed=ready.allowed, tags=tags), tenant
            )
        response = pb.MatchResponse(
            threshold=found.threshold, complete=ready.complete, sketch=found.sketch, notes=notes
        )
        for match in found.matches:
            response.matches.add(
                namespace=match.entry.namespace,
                agent=match.entry.agent,
                capability=match.entry.capability,
                similarity=match.similarity,
                parts=match.parts,
                labelled=is_labelled(query, match.entry.feedback),
            )
        entries = [match.entry for match in found.matches]
        await escalate(request, response, entries, self._informer, deadline - time.monotonic())
        return response

    async def AddFeedback(self, request: pb.AddFeedbackRequest, context: Context) -> pb.FeedbackList:
        scope = self._feedback_scope(request.caller_namespace, context)
        return await asyncio.to_thread(_to_message, await self._feedback.add(scope, request.feedback))

    async def ListFeedback(self, request: pb.ListFeedbackRequest, context: Context) -> pb.FeedbackList:
        caller, _ = self._identify(request.caller_namespace, context)
        return await asyncio.to_thread(_to_message, self._feedback.listed(caller))

    async def RemoveFeedback(self, request: pb.RemoveFeedbackRequest, context: Context) -> pb.FeedbackList:
        caller = self._feedback_scope(request.caller_namespace, context)
        return await asyncio.to_thread(_to_message, await self._feedback.remove(caller, request.ids))

    def _feedback_scope(self, claimed: str, context: Context) -> str:
        if not has_certificate(context):
            token_claims(context, self._tokens).require_more_than_reading()
        return self._identify(claimed, context)[0]

    def _identify(self, claimed: str, context: Context) -> tuple[str, str | None]:
        """The namespace that the caller acts in, and its sidecar if it has one."""
        sidecar = calling_sidecar(context) if has_certificate(context) else None
        scope = sidecar.scope if sidecar else token_claims(context, self._tokens).scope
        if claimed:
            try:
                check_namespace("caller_namespace", claimed)
            except ValueError as error:
                raise InvalidRequest(f"{error}.") from None
            if not within(claimed, scope):
                raise Forbidden(
                    f"This credential acts only within `{scope}`. Use a token for the other namespace."
                )
        return claimed or scope, sidecar.id if sidecar else None

    @contextlib.contextmanager
    def _search_slot(self, tenant: str) -> Iterator[None]:
        if self._searches[tenant] >= (limit := self._informer.policy.quotas.limit(tenant, "searches")):
            raise Overloaded(
                f"{f'`{tenant}`' if tenant else 'The mesh-wide scope'} has a quota of {limit:,} searches at "
                "once. Try again shortly, call by name, or have `quotas.searches` raised in the policy.",
                quota="searches",
            )
        self._searches[tenant] += 1
        try:
            yield
        finally:
            self._searches -= Counter([tenant])

    async def _searchable(self, search: SearchRequest, time_left: float) -> Searchable:
        max_wait = min(MAX_INDEX_WAIT, time_left / 2)
        try:
            async with asyncio.timeout(time_left if time_left < math.inf else None):
                while True:
                    if searchable := await (await self._models.serving()).ready_for(search, max_wait):
                        return searchable
                    await asyncio.sleep(0)  # the model was retired meanwhile: let its successor take over
        except TimeoutError:
            raise DeadlineExceeded(
                f"Time ran out while {self._models.progress(search)}. "
                "Try again shortly, allow more time, or call by name.",
                outcome="not_started",
            ) from None


def _deadline(context: Context) -> float:
    left = context.time_remaining()
    return math.inf if left is None else time.monotonic() + left - min(_RETURN_SECONDS, left / 4)


def _to_message(listed: Listed) -> pb.FeedbackList:
    message = pb.FeedbackList()
    for record, label in listed:
        message.feedback.add(**asdict(label), scope=record.scope, given_at=record.given_at)
    return message
