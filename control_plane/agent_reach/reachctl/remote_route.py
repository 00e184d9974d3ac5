"""Routes a query with no sidecar at hand: the control plane matches, and the ranking is done here."""

from collections import defaultdict
from statistics import fmean

from agent_reach.errors import Forbidden
from agent_reach.model.call import Decision, ReachRequest
from agent_reach.model.policy import POLICY, Policy
from agent_reach.model.ranking import UNKNOWN_QUALITY, Option
from agent_reach.reachctl.control_client import ControlClient
from agent_reach.reachctl.output import remark
from agent_reach.rpc.matches import decide_from
from agent_reach.v1.routing_pb2 import CapabilityMatch, MatchRequest

_WAIT_FOR_MODEL = 300


def route_at_control_plane(control: ControlClient, request: ReachRequest) -> Decision:
    """As a sidecar that has just started would: only sidecars learn recent success and load."""
    asked = MatchRequest(
        query=request.query or "",
        namespace=request.namespace or "",
        agent=request.agent or "",
        tags=request.tags,
    )
    reply = control.match(asked, request.timeout or _WAIT_FOR_MODEL)
    policy = _policy(control)
    offers = defaultdict(list)
    for agent in control.agents():
        for capability in agent.capabilities:
            offers[agent.namespace, agent.name, capability.name].append((agent, capability))

    def option(match: CapabilityMatch) -> Option:
        target = match.namespace, match.agent, match.capability
        priors = [UNKNOWN_QUALITY if a.quality_score is None else a.quality_score for a, _ in offers[target]]
        return Option(
            *target,
            similarity=match.similarity,
            parts=dict(match.parts),
            settings=policy.for_target(*target).routing,
            unsafe=any(capability.effects == "unsafe" for _, capability in offers[target]),
            priority=max((capability.priority for _, capability in offers[target]), default=0),
            success=fmean(priors or [UNKNOWN_QUALITY]),
            available=any(agent.status != "unhealthy" for agent, _ in offers[target]),
        )

    return decide_from(asked, reply, option)


def _policy(control: ControlClient) -> Policy:
    try:
        return POLICY.from_json(control.policy().document.encode())
    except Forbidden:
        remark("This token cannot read the policy, so the ranking uses the default settings.")
        return Policy()
