"""Ranks the targets of a request: by name where the names settle it, and else by its words."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent_reach._servers.model.ranking import UNKNOWN_QUALITY, Option, decide
from agent_reach._servers.rpc.matches import decide_from
from agent_reach.errors import AmbiguousRoute, Unavailable
from agent_reach.model.call import Decision, ReachRequest
from agent_reach.sidecar.context.accounts import Accounts
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.outbound.arguments import has_only_words, may_need_arguments
from agent_reach.sidecar.routing.history import success_rate
from agent_reach.sidecar.routing.matcher import Matcher
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.routing.target import Target
from agent_reach.v1.routing_pb2 import CapabilityMatch, MatchRequest, MatchResponse

_MAX_MODEL_SECONDS = 300


class Ranking(NamedTuple):
    decision: Decision
    answer: MatchResponse | None = None  # set if the control plane read the words


class Ranker:
    def __init__(self, table: RouteTable, matcher: Matcher, accounts: Accounts) -> None:
        self._table, self._matcher, self._accounts = table, matcher, accounts

    async def rank(
        self, caller: Caller, request: ReachRequest, named: Sequence[Target], *, fill: bool
    ) -> Ranking:
        fill = fill and may_need_arguments(request)
        model_fills = fill and any(t.policy.routing.llm and t.parameters.needs_arguments for t in named)
        words_choose = _needs_words(request, named)
        if not (words_choose or (model_fills and (request.query or "").strip())):
            return Ranking(_decide_by_name(caller, request, named))
        try:
            return await self._rank_by_words(caller, request, named, fill)
        except Unavailable as error:
            if words_choose and not (request.agent and named[0].speaks_a2a):
                raise
            decision = _decide_by_name(caller, request, named)
            decision.notes.append(f"Decided by name alone. {error.detail}")
            return Ranking(decision)

    async def _rank_by_words(
        self, caller: Caller, request: ReachRequest, named: Sequence[Target], fill: bool
    ) -> Ranking:
        only = named[0].capability if len(named) == 1 else ""
        question = MatchRequest(
            query=request.query or "",
            caller_namespace=caller.namespace,
            namespace=named[0].namespace if named else request.namespace or "",
            agent=named[0].agent if request.agent or only else "",
            capability=request.capability or request.target_capability or only,
            tags=request.tags,
            excluded_agents=() if request.agent or only else caller.ancestors,
            fill=fill,
        )
        answer = await self._match(caller, request, question)
        reads_words, verdict = agent_reads_words(request, named), answer.verdict
        filled_for = self._target_of(answer.matches[verdict.chosen]) if verdict.arguments else None

        def option_for(match: CapabilityMatch) -> Option | None:
            target = self._target_of(match)
            if target is None or (
                filled_for
                and filled_for.capability == target.capability
                and filled_for.parameters.schema != target.parameters.schema
            ):
                return None  # it is gone, or the model filled arguments for another schema
            record = target.track_record.with_similar(answer.sketch)
            option = _option(target, match.similarity, match.parts, record)
            if reads_words:
                return option._replace(unsafe=False, settings=replace(option.settings, min_score=0))
            return option

        # A name that the caller gave is used even if the model finds that nothing fits.
        with_verdict = verdict.HasField("chosen") or not (reads_words or question.capability)
        decision = decide_from(question, answer, option_for, with_verdict=with_verdict)
        if not decision.candidates and (reads_words or only):
            raise Unavailable("The control plane has not indexed this agent yet. Try again shortly.")
        return Ranking(decision, answer)

    async def _match(self, caller: Caller, request: ReachRequest, question: MatchRequest) -> MatchResponse:
        """What `routing.llm` spends is charged to the chain, whatever becomes of the call."""
        wait, parent, policy = request.timeout or _MAX_MODEL_SECONDS, caller.parent, self._table.policy
        if not parent:
            return await self._matcher.match(question, wait)
        if policy.routing.llm or any(override.routing.get("llm") for override in policy.overrides):
            for account in await self._accounts.balances(parent.call.accounts, policy.timeout.connect):
                account.check_tokens()
        answer = await self._matcher.match(question, min(wait, parent.deadline - time.monotonic()))
        if tokens := answer.input_tokens + answer.output_tokens:
            self._accounts.settle(parent.call.accounts, tokens, ended=False)
        return answer

    def _target_of(self, match: CapabilityMatch) -> Target | None:
        replicas = self._table.by_name.get(match.agent, {}).get(match.namespace)
        if not (replicas and replicas.offers(match.capability)):
            return None
        return self._table.target(replicas, match.capability)


def _decide_by_name(caller: Caller, request: ReachRequest, named: Sequence[Target]) -> Decision:
    if request.agent and len(named) > 1:
        if not named[0].speaks_a2a:
            names = [target.capability for target in named[:20]]
            raise AmbiguousRoute(
                f"`{request.agent}` has several capabilities: {', '.join(names)}. "
                "Give `capability` or a `query`.",
                candidates=[{"agent": named[0].agent, "capability": name} for name in names],
            )
        # An A2A message names no skill, so any may run. The call gets the care that the riskiest needs.
        named = [min(named, key=lambda target: (target.repeatable, target.read_only))]
    outside = [target for target in named if target.qualified_name not in caller.ancestors] or named
    tagged = [t for t in outside if any(set(c.tags) & set(request.tags or ()) for c in t.declared)]
    return decide([_option(target, 1.0, {}) for target in tagged or outside], 0)


def agent_reads_words(request: ReachRequest, named: Sequence[Target]) -> bool:
    """Whether a named agent will read the words itself, in which case the mesh does not refuse them."""
    if not request.agent or len(named) == 1:
        return False
    return named[0].speaks_a2a or (
        has_only_words(request) and all(target.parameters.takes_words for target in named)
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
