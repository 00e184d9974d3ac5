"""Turns a request into one target: by name where the names settle it, else by its words."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agent_reach.errors import AmbiguousRoute, InvalidRequest, NoRoute, ReachError
from agent_reach.model.call import Candidate, Decision, ReachRequest
from agent_reach.model.codec import to_builtins
from agent_reach.model.ranking import UNKNOWN_QUALITY, Option, decide
from agent_reach.rpc.matches import decide_from
from agent_reach.sidecar.history import success_rate
from agent_reach.sidecar.lookup import Lookup
from agent_reach.sidecar.matcher import Matcher
from agent_reach.sidecar.origin import Origin
from agent_reach.sidecar.routes import RouteTable
from agent_reach.sidecar.target import Target
from agent_reach.v1.routing_pb2 import CapabilityMatch, MatchRequest

_MODEL_WAIT_SECONDS = 300


class Choice(NamedTuple):
    target: Target
    score: float | None = None  # set if words chose it
    sketch: int | None = None  # of those words
    fits: bool = True


class Resolver:
    def __init__(self, table: RouteTable, lookup: Lookup, matcher: Matcher) -> None:
        self._table, self._lookup, self._matcher = table, lookup, matcher

    def named(self, caller: str, request: ReachRequest) -> Sequence[Target]:
        """The targets that the request's names allow; none if it gives only a query."""
        capability = request.capability or request.target_capability
        if request.target_capability and request.target_capability != capability:
            raise InvalidRequest("`capability` and `target_capability` differ. Give only one of them.")
        if request.agent or capability:
            return self._lookup.find(caller, request.namespace, request.agent, capability)
        if not request.query or request.query.isspace():
            raise InvalidRequest(
                "Say who to call: give an `agent`, a `capability`, or a `query` that is not empty."
            )
        return ()

    def current(self, origin: Origin, request: ReachRequest, target: Target) -> Target:
        """`target` as the table has it now. The request's `agent` may name one instance of it."""
        if (
            not target.capability
            and (replicas := self._table.by_name.get(target.agent, {}).get(target.namespace))
            and origin.proxied
        ):
            return self._table.target(replicas, "")
        return self._lookup.find(
            origin.namespace, target.namespace, request.agent or target.agent, target.capability
        )[0]

    def choose(
        self,
        origin: Origin,
        request: ReachRequest,
        named: Sequence[Target],
        decision: Decision,
        sketch: int | None,
    ) -> Choice | list[Choice]:
        """The one target that `decide` found, or those to broadcast to."""

        def choice(candidate: Candidate) -> Choice:
            names = candidate.namespace, candidate.agent, candidate.capability
            target = next((t for t in named if (t.namespace, t.agent, t.capability) == names), None)
            fits = (candidate.similarity or 0) >= (decision.threshold or 0)
            score = None if sketch is None else candidate.score
            return Choice(target or self._lookup.find(origin.namespace, *names)[0], score, sketch, fits)

        if decision.candidates and (request.broadcast or not decision.confident):
            settings = choice(decision.candidates[0]).target.policy.routing
            by_policy = (
                request.broadcast is None and not origin.detach and settings.fallback == "discovery_broadcast"
            )
            if request.broadcast or by_policy:
                closest = [choice(candidate) for candidate in decision.candidates[: settings.top_k]]
                safe = [one for one in closest if one.target.repeatable]
                # Others must not answer in place of a better fit that is only left out for its side effects.
                if safe and (not closest[0].fits or (safe[0] is closest[0] if by_policy else safe[0].fits)):
                    return safe
        if decision.selected is None:
            raise self._refusal(decision)
        return choice(decision.selected)

    async def decide(
        self, origin: Origin, request: ReachRequest, named: Sequence[Target]
    ) -> tuple[Decision, int | None]:
        """The decision, and the query's sketch if its words were used."""
        ancestors = origin.ancestors
        if not _needs_words(request, named):
            if request.agent and len(named) > 1:
                names = [target.capability for target in named[:20]]
                raise AmbiguousRoute(
                    f"`{request.agent}` has several capabilities: {', '.join(names)}. "
                    "Give `capability` or a `query`.",
                    candidates=[{"agent": named[0].agent, "capability": name} for name in names],
                )
            outside = [target for target in named if target.qualified_name not in ancestors] or named
            tagged = [t for t in outside if any(set(c.tags) & set(request.tags or ()) for c in t.declared)]
            return decide([_option(target, 1.0, {}) for target in tagged or outside], 0), None

        question = MatchRequest(
            query=request.query or "",
            caller_namespace=origin.namespace,
            namespace=named[0].namespace if named else request.namespace or "",
            agent=named[0].agent if request.agent else "",
            capability=request.capability or request.target_capability or "",
            tags=request.tags,
            excluded_agents=() if request.agent else ancestors,
        )
        wait = request.timeout or _MODEL_WAIT_SECONDS
        answer = await self._matcher.match(
            question, min(wait, origin.parent.deadline - time.monotonic()) if origin.parent else wait
        )

        def option_for(match: CapabilityMatch) -> Option | None:
            replicas = self._table.by_name.get(match.agent, {}).get(match.namespace)
            if not (replicas and replicas.offers(match.capability)):
                return None
            target = self._table.target(replicas, match.capability)
            return _option(target, match.similarity, match.parts, target.record.with_similar(answer.sketch))

        return decide_from(question, answer, option_for), answer.sketch

    def _refusal(self, decision: Decision) -> ReachError:
        if decision.refusal == "ambiguous_route":
            best = decision.candidates[0]
            rival = next(c for c in decision.candidates[1:] if "too close" in (c.rejected_reason or ""))
            return AmbiguousRoute(
                f"This query fits `{best.agent}/{best.capability}` and "
                f"`{rival.agent}/{rival.capability}` about "
                "equally, and a wrong choice has side effects. Name one, reword it, or give feedback.",
                candidates=to_builtins([best, rival]),
            )
        closest = decision.candidates[: self._table.policy.routing.top_k]
        if not closest:
            return NoRoute(
                "No agent that this caller may use offers any capability. Register one.", candidates=[]
            )
        best = closest[0]
        return NoRoute(
            "Nothing fits this query. "
            f"The closest is `{best.agent}/{best.capability}` ({best.rejected_reason}). "
            "Reword it, call by name, or give the right capability an example like it.",
            candidates=to_builtins(closest),
        )


def _needs_words(request: ReachRequest, named: Sequence[Target]) -> bool:
    if not named:
        return True
    if len(named) == 1 or not request.query or request.query.isspace():
        return False
    return len({(c.name, c.description) for target in named for c in target.declared}) > 1


def _option(target: Target, similarity: float, parts: Mapping[str, float], record: float = 0) -> Option:
    now = time.monotonic()
    up = [instance for instance in target.instances if instance.healthy and instance.breaker.allows(now)]
    instances = up or target.instances
    for instance in instances:
        instance.history.expire(now)
    priors = [UNKNOWN_QUALITY if i.agent.quality_score is None else i.agent.quality_score for i in instances]
    slots = target.policy.concurrency.max_inflight
    return Option(
        target.namespace,
        target.agent,
        target.capability,
        similarity,
        parts,
        target.policy.routing,
        unsafe=not target.repeatable,
        priority=target.priority,
        success=success_rate([instance.history for instance in instances], sum(priors) / len(priors)),
        record=record,
        load=min(min(max(instance.load, instance.inflight / slots) for instance in instances), 1),
        available=bool(up),
    )
