"""Ranks matches as a sidecar that has just started would: only sidecars learn recent success and load."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

from agent_reach._servers.model.policy import Policy
from agent_reach._servers.model.ranking import UNKNOWN_QUALITY, Option
from agent_reach.model.agent import ListedAgent
from agent_reach.v1.routing_pb2 import CapabilityMatch


def cold_start_options(agents: Iterable[ListedAgent], policy: Policy) -> Callable[[CapabilityMatch], Option]:
    offered = defaultdict(list)
    for agent in agents:
        for capability in agent.capabilities:
            offered[agent.namespace, agent.name, capability.name].append((agent, capability))

    def option(match: CapabilityMatch) -> Option:
        target = match.namespace, match.agent, match.capability
        offers = offered[target]
        priors = [UNKNOWN_QUALITY if a.quality_score is None else a.quality_score for a, _ in offers]
        return Option(
            *target,
            similarity=match.similarity,
            parts=dict(match.parts),
            settings=policy.for_target(*target).routing,
            unsafe=any(capability.effects == "unsafe" for _, capability in offers),
            priority=max((capability.priority for _, capability in offers), default=0),
            success=fmean(priors or [UNKNOWN_QUALITY]),
            available=any(agent.status != "unhealthy" for agent, _ in offers),
        )

    return option
