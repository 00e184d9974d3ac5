"""Decides whether a match goes to the judge, and adds the outcome to the answer."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent_reach.control_plane.judge.ballot import Ballot
from agent_reach.control_plane.judge.client import JudgeClient, NoVerdict
from agent_reach.model.codec import Reader, to_json
from agent_reach.model.policy import Llm, Policy
from agent_reach.model.ranking import Option, is_confident
from agent_reach.v1.routing_pb2 import MatchRequest, MatchResponse, Verdict

if TYPE_CHECKING:
    from agent_reach.control_plane.routing.index import Entry

_MAX_ENDPOINTS = 64


class Referrals:
    def __init__(self) -> None:
        self._client_for = functools.lru_cache(_MAX_ENDPOINTS)(
            lambda settings: JudgeClient(Reader(Llm, "policy").from_json(settings))
        )

    async def refer(
        self,
        request: MatchRequest,
        response: MatchResponse,
        entries: Sequence[Entry],
        policy: Policy,
        time_left: float,
    ) -> None:
        """`entries` are those of `response.matches`. The settings of the best say which judge, if any."""
        if request.capability or not entries:
            return
        best = entries[0]
        if not (judge := policy.for_target(best.namespace, best.agent, best.capability).routing.llm):
            return
        options = []
        for match in response.matches:
            target = match.namespace, match.agent, match.capability
            options.append(Option(*target, match.similarity, {}, policy.for_target(*target).routing))
        if is_confident(options, response.threshold):
            return
        try:
            chosen = await self._client_for(to_json(judge)).ask(Ballot(request.query, entries), time_left)
        except NoVerdict as reason:
            response.notes.append(f"Decided without the judge, as {reason}.")
            response.complete = False
        else:
            response.verdict.CopyFrom(Verdict(chosen=chosen))
