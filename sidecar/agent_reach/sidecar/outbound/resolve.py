"""Turns a request into one target: by name where the names settle it, else by its words."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from agent_reach._servers.model.ranking import UNKNOWN_QUALITY, Option, decide
from agent_reach._servers.rpc.matches import decide_from
from agent_reach.errors import (
    AmbiguousRoute,
    ConfirmationRequired,
    InvalidPayload,
    InvalidRequest,
    NoRoute,
    ReachError,
    Unavailable,
)
from agent_reach.model.call import Candidate, Decision, ReachRequest
from agent_reach.model.codec import to_builtins, to_json
from agent_reach.sidecar.context.accounts import Accounts
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.outbound.arguments import has_only_words, may_need_arguments, prepare
from agent_reach.sidecar.routing.choice import Choice
from agent_reach.sidecar.routing.history import success_rate
from agent_reach.sidecar.routing.lookup import Lookup
from agent_reach.sidecar.routing.matcher import Matcher
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.routing.target import Target
from agent_reach.v1.routing_pb2 import CapabilityMatch, MatchRequest, MatchResponse

_MODEL_WAIT_SECONDS = 300


class Resolution(NamedTuple):
    decision: Decision
    answer: MatchResponse | None = None  # set if the control plane read the words


class Resolver:
    def __init__(self, table: RouteTable, lookup: Lookup, matcher: Matcher, accounts: Accounts) -> None:
        self._table, self._lookup, self._matcher, self._accounts = table, lookup, matcher, accounts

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

    def current(self, origin: Caller, request: ReachRequest, target: Target) -> Target:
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
        self, origin: Caller, request: ReachRequest, named: Sequence[Target], resolution: Resolution
    ) -> Choice | list[Choice]:
        """The one target that `decide` found, or those to broadcast to."""
        decision = resolution.decision

        def choice(candidate: Candidate) -> Choice:
            return self._choice(origin, named, resolution, candidate)

        if decision.candidates and len(named) != 1 and (request.broadcast or not decision.confident):
            settings = choice(decision.candidates[0]).target.policy.routing
            by_policy = (
                request.broadcast is None
                and settings.fallback == "discovery_broadcast"
                and not (origin.detach or _is_handed_the_words(request, named))
            )
            if request.broadcast or by_policy:
                closest = [choice(candidate) for candidate in decision.candidates[: settings.top_k]]
                safe = [one for one in closest if one.target.repeatable]
                # Others must not answer in place of a better fit that is only left out for its side effects.
                if safe and (not closest[0].fits or (safe[0] is closest[0] if by_policy else safe[0].fits)):
                    return safe
        if decision.selected is None:
            raise self.refusal(decision)
        return choice(decision.selected)

    async def explain(self, origin: Caller, request: ReachRequest) -> Decision:
        """The decision alone. With `fill`, also what a call would make of the words."""
        named = self.named(origin.namespace, request)
        resolution = await self.decide(origin, request, named, fill=request.fill)
        decision = resolution.decision
        if request.fill and request.query and decision.selected:
            choice = self._choice(origin, named, resolution, decision.selected)
            body = to_json({"query": request.query} if has_only_words(request) else request.payload)
            try:
                decision.payload = Raw((await prepare(origin, request, choice, body)).filled or body)
            except ConfirmationRequired as held:
                decision.payload, decision.needs_confirmation = held.proposal["payload"], True
            except InvalidPayload as unfilled:
                decision.missing = unfilled.extra["missing"]
                decision.notes.append(unfilled.detail)
        return decision

    async def decide(
        self, origin: Caller, request: ReachRequest, named: Sequence[Target], *, fill: bool = True
    ) -> Resolution:
        fill = fill and may_need_arguments(request) and not origin.native
        model_fills = fill and any(t.policy.routing.llm and t.parameters.needs_arguments for t in named)
        words_choose = _needs_words(request, named)
        if not (words_choose or (model_fills and (request.query or "").strip())):
            return Resolution(_decide_by_name(origin, request, named))
        try:
            return await self._decide_by_words(origin, request, named, fill)
        except Unavailable as error:
            if words_choose and not (request.agent and named[0].speaks_a2a):
                raise
            decision = _decide_by_name(origin, request, named)
            decision.notes.append(f"Decided by name alone. {error.detail}")
            return Resolution(decision)

    async def _decide_by_words(
        self, origin: Caller, request: ReachRequest, named: Sequence[Target], fill: bool
    ) -> Resolution:
        only = named[0].capability if len(named) == 1 else ""
        question = MatchRequest(
            query=request.query or "",
            caller_namespace=origin.namespace,
            namespace=named[0].namespace if named else request.namespace or "",
            agent=named[0].agent if request.agent or only else "",
            capability=request.capability or request.target_capability or only,
            tags=request.tags,
            excluded_agents=() if request.agent or only else origin.ancestors,
            fill=fill,
        )
        answer = await self._match(origin, request, question)
        takes_all, verdict = _is_handed_the_words(request, named), answer.verdict
        filled_for = self._target_of(answer.matches[verdict.chosen]) if verdict.arguments else None

        def option_for(match: CapabilityMatch) -> Option | None:
            target = self._target_of(match)
            if target is None or (
                filled_for
                and filled_for.capability == target.capability
                and filled_for.parameters.schema != target.parameters.schema
            ):
                return None  # it is gone, or it could stand in for one whose arguments it does not share
            option = _option(target, match.similarity, match.parts, target.record.with_similar(answer.sketch))
            if takes_all:
                return option._replace(unsafe=False, settings=replace(option.settings, min_score=0))
            return option

        # A name stands, even if the model finds that nothing fits.
        with_verdict = verdict.HasField("chosen") or not (takes_all or question.capability)
        decision = decide_from(question, answer, option_for, with_verdict=with_verdict)
        if not decision.candidates and (takes_all or only):
            raise Unavailable("The control plane has not indexed this agent yet. Try again shortly.")
        return Resolution(decision, answer)

    async def _match(self, origin: Caller, request: ReachRequest, question: MatchRequest) -> MatchResponse:
        """What `routing.llm` spends is charged to the chain, whatever becomes of the call."""
        wait, parent, policy = request.timeout or _MODEL_WAIT_SECONDS, origin.parent, self._table.policy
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

    def _choice(
        self, origin: Caller, named: Sequence[Target], resolution: Resolution, candidate: Candidate
    ) -> Choice:
        decision, answer = resolution
        names = candidate.namespace, candidate.agent, candidate.capability
        target = next((t for t in named if (t.namespace, t.agent, t.capability) == names), None)
        target = target or self._lookup.find(origin.namespace, *names)[0]
        if answer is None:
            return Choice(target, decision)
        verdict = answer.verdict if answer.HasField("verdict") else None
        if verdict and verdict.HasField("chosen") and answer.matches[verdict.chosen].capability != names[2]:
            verdict = None
        if len(named) == 1:
            return Choice(target, decision, verdict=verdict)
        return Choice(
            target,
            decision,
            candidate.score,
            answer.sketch,
            fits=(candidate.similarity or 0) >= (decision.threshold or 0),
            labelled=any(
                m.labelled and (m.namespace, m.agent, m.capability) == names for m in answer.matches
            ),
            verdict=verdict,
        )

    def refusal(self, decision: Decision) -> ReachError:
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
            notes=decision.notes,
            usage=decision.usage,
        )


def _decide_by_name(origin: Caller, request: ReachRequest, named: Sequence[Target]) -> Decision:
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
    outside = [target for target in named if target.qualified_name not in origin.ancestors] or named
    tagged = [t for t in outside if any(set(c.tags) & set(request.tags or ()) for c in t.declared)]
    return decide([_option(target, 1.0, {}) for target in tagged or outside], 0)


def _is_handed_the_words(request: ReachRequest, named: Sequence[Target]) -> bool:
    """Whether a named agent will judge the words itself, so that they are not the mesh's to refuse."""
    if not request.agent or len(named) == 1:
        return False
    return named[0].speaks_a2a or (has_only_words(request) and all(target.takes_words for target in named))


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
