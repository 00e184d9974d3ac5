"""Routes with no sidecar at hand: the control plane matches, and the ranking is done here."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from statistics import fmean

from agent_reach.model.agent import AgentCapability, ListedAgent
from agent_reach.model.call import Decision, Feedback, ReachRequest, StoredFeedback
from agent_reach.model.policy import Policy
from agent_reach.model.ranking import UNKNOWN_QUALITY, Option
from agent_reach.reachctl.control_client import WAIT_FOR_MODEL, ControlClient
from agent_reach.rpc.feedback import from_messages, to_messages
from agent_reach.rpc.matches import decide_from
from agent_reach.v1 import routing_pb2 as pb


class RemoteRouter:
    """Answers as a sidecar that has just started would: only sidecars learn recent success and load."""

    def __init__(self, control: ControlClient) -> None:
        self._control = control
        self.agents = control.agents

    def route(self, request: ReachRequest) -> Decision:
        asked = pb.MatchRequest(
            query=request.query or "",
            namespace=request.namespace or "",
            agent=request.agent or "",
            tags=request.tags,
        )
        return decide_from(asked, self._control.match(asked, request.timeout or WAIT_FOR_MODEL), self._option)

    def add_feedback(self, feedback: Iterable[Feedback]) -> list[StoredFeedback]:
        return from_messages(self._control.add_feedback(to_messages(feedback)).feedback)

    def list_feedback(self) -> list[StoredFeedback]:
        return from_messages(self._control.list_feedback().feedback)

    def undo_feedback(self, *ids: str) -> list[StoredFeedback]:
        return from_messages(self._control.remove_feedback(ids).feedback)

    def _option(self, match: pb.CapabilityMatch) -> Option:
        target = match.namespace, match.agent, match.capability
        offers = self._offers[target]
        priors = [UNKNOWN_QUALITY if a.quality_score is None else a.quality_score for a, _ in offers]
        return Option(
            *target,
            similarity=match.similarity,
            parts=dict(match.parts),
            settings=self._policy.for_target(*target).routing,
            unsafe=any(capability.effects == "unsafe" for _, capability in offers),
            priority=max((capability.priority for _, capability in offers), default=0),
            success=fmean(priors or [UNKNOWN_QUALITY]),
            available=any(agent.status != "unhealthy" for agent, _ in offers),
        )

    @cached_property
    def _policy(self) -> Policy:
        return self._control.policy_or_defaults()

    @cached_property
    def _offers(self) -> dict[tuple[str, str, str], list[tuple[ListedAgent, AgentCapability]]]:
        offers = defaultdict(list)
        for agent in self.agents():
            for capability in agent.capabilities:
                offers[agent.namespace, agent.name, capability.name].append((agent, capability))
        return offers
