"""Chooses among ranked targets: one, several to broadcast to, or none."""

from __future__ import annotations

import time
from collections.abc import Sequence

from msgspec import Raw

from agent_reach._servers.model.record import Routed
from agent_reach.errors import AmbiguousRoute, ConfirmationRequired, InvalidPayload, NoRoute, ReachError
from agent_reach.model.call import Candidate, Decision, ReachRequest
from agent_reach.model.codec import to_builtins, to_json
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.idempotency.sticky_targets import StickyTargets
from agent_reach.sidecar.outbound.arguments import fill_arguments, has_only_words, payload_for
from agent_reach.sidecar.outbound.call import OutboundCall
from agent_reach.sidecar.outbound.ranking import Ranker, Ranking, agent_reads_words
from agent_reach.sidecar.outbound.resolve import Resolver
from agent_reach.sidecar.routing.choice import Choice
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.routing.target import Target


class Selector:
    def __init__(self, resolver: Resolver, ranker: Ranker, sticky: StickyTargets) -> None:
        self._resolver, self._ranker, self._sticky = resolver, ranker, sticky

    async def select(self, call: OutboundCall, named: Sequence[Target]) -> Target | list[Choice]:
        """The one target, with the call's payload made ready for it, or else those to broadcast to."""
        choice = await self._choose(call, named)
        if isinstance(choice, list):
            return choice
        # The arguments are filled last, since a repeat may be moved to its key's first target.
        if call.caller.idempotency_key:
            choice = await self._keep_first_target(call, choice)
        await fill_arguments(call, choice)
        return choice.target

    async def _choose(self, call: OutboundCall, named: Sequence[Target]) -> Choice | list[Choice]:
        caller, request = call.caller, call.request
        if len(named) == 1 and not request.query:
            return Choice(named[0])
        ranking = await self._ranker.rank(caller, request, named, fill=not call.options.native)
        decision, answer = ranking
        if answer is not None:
            call.routed, call.routing_usage = Routed(time.monotonic() - call.began, decision), decision.usage
            call.may_differ_on_repeat = answer.HasField("verdict") or not answer.complete

        def choice(candidate: Candidate) -> Choice:
            return self._choice(caller, named, ranking, candidate)

        if decision.candidates and len(named) != 1 and (request.broadcast or not decision.confident):
            settings = choice(decision.candidates[0]).target.policy.routing
            by_policy = (
                request.broadcast is None
                and settings.fallback == "discovery_broadcast"
                and not (call.options.is_task or agent_reads_words(request, named))
            )
            if request.broadcast or by_policy:
                closest = [choice(candidate) for candidate in decision.candidates[: settings.top_k]]
                safe = [one for one in closest if one.target.repeatable]
                # A worse fit must not answer just because a better one has side effects.
                if safe and (not closest[0].fits or (safe[0] is closest[0] if by_policy else safe[0].fits)):
                    return safe
        if decision.selected is None:
            raise refusal(decision, self._resolver.table)
        return choice(decision.selected)

    async def _keep_first_target(self, call: OutboundCall, choice: Choice) -> Choice:
        """The choice that the first call with the caller's idempotency key made."""

        async def check() -> None:
            prepared = await payload_for(call.options, call.request, choice, call.body)
            await choice.target.accepting(prepared.body, call.content_type)

        first = await self._sticky.first_target(call.caller, call.request, choice.target, check)
        if first.capability == choice.target.capability:
            return choice._replace(target=first)
        return choice._replace(target=first, labelled=False, verdict=None)

    async def explain(self, caller: Caller, request: ReachRequest) -> Decision:
        """The decision alone. With `fill`, also what a call would make of the words."""
        named = self._resolver.named(caller.namespace, request)
        ranking = await self._ranker.rank(caller, request, named, fill=request.fill)
        decision = ranking.decision
        if request.fill and request.query and decision.selected:
            choice = self._choice(caller, named, ranking, decision.selected)
            body = to_json({"query": request.query} if has_only_words(request) else request.payload)
            try:
                prepared = await payload_for(CallOptions(), request, choice, body)
                decision.payload = Raw(prepared.filled or body)
            except ConfirmationRequired as unconfirmed:
                decision.payload, decision.needs_confirmation = unconfirmed.proposal["payload"], True
            except InvalidPayload as unfilled:
                decision.missing = unfilled.extra["missing"]
                decision.notes.append(unfilled.detail)
        return decision

    def _choice(
        self, caller: Caller, named: Sequence[Target], ranking: Ranking, candidate: Candidate
    ) -> Choice:
        decision, answer = ranking
        names = candidate.namespace, candidate.agent, candidate.capability
        target = next((t for t in named if (t.namespace, t.agent, t.capability) == names), None)
        target = target or self._resolver.lookup.find(caller.namespace, *names)[0]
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


def refusal(decision: Decision, table: RouteTable) -> ReachError:
    """The error for a decision that selected nothing."""
    if decision.refusal == "ambiguous_route":
        best = decision.candidates[0]
        second = next(c for c in decision.candidates[1:] if "too close" in (c.rejected_reason or ""))
        return AmbiguousRoute(
            f"This query fits `{best.agent}/{best.capability}` and `{second.agent}/{second.capability}` "
            "about equally, and a wrong choice has side effects. Name one, reword it, or give feedback.",
            candidates=to_builtins([best, second]),
        )
    closest = decision.candidates[: table.policy.routing.top_k]
    if not closest:
        return NoRoute(
            "No agent that this caller may use offers any capability. Register one.", candidates=[]
        )
    best = closest[0]
    return NoRoute(
        f"Nothing fits this query. The closest is `{best.agent}/{best.capability}` ({best.rejected_reason}). "
        "Reword it, call by name, or give the right capability an example like it.",
        candidates=to_builtins(closest),
        notes=decision.notes,
        usage=decision.usage,
    )
