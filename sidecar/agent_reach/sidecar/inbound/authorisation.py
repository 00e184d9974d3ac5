"""Checks that the caller may make a call, and finds the agent and capability that it is for."""

from __future__ import annotations

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach._servers.model.policy import Policy
from agent_reach.errors import Forbidden, InvalidRequest, Unavailable
from agent_reach.model.names import within
from agent_reach.sidecar.context.hosted_capability import HostedCapability
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.link.messages import Call


def authorise(
    peer: SidecarIdentity, call: Call, agents: dict[str, HostedAgent], policy: Policy, draining: bool
) -> tuple[HostedAgent, HostedCapability]:
    if not within(call.caller_namespace, peer.scope) or peer.agent not in ("", call.caller):
        raise Forbidden("The calling sidecar's certificate does not cover the caller that it names.")
    hosted = agents.get(call.instance)
    # A proxied request may ask for any path, so no narrower grant will do.
    needs = "" if call.proxied else call.capability
    # One answer whether the instance is here or not, so that its name cannot be found by trying.
    namespace = hosted.agent.namespace if hosted else call.instance.rpartition("/")[0]
    if not policy.allows(call.caller_namespace, namespace, needs):
        raise Forbidden(f"`{call.caller_namespace}` may not call this. Ask for a grant in the policy.")
    # Only a proxied request may leave out the capability of an agent that has some.
    addressed = hosted and (call.capability or call.proxied or not hosted.agent.capabilities)
    capability = hosted.capability(call.capability) if hosted and addressed else None
    if hosted is None or capability is None or draining:
        raise Unavailable(f"`{call.instance}` is shutting down, or no longer offers this. Try again.")
    ids = f"{call.message_id}{call.attempt_id}{call.trace_id}{call.trace_flags}{call.idempotency_key}"
    if not ids.isprintable():
        raise InvalidRequest("The call's ids cannot be written into headers.")
    return hosted, capability
