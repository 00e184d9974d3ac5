"""A capability of an agent that this sidecar hosts, with all that can be worked out before a call."""

from __future__ import annotations

from agent_reach._servers.model.policy import Policy
from agent_reach.model.agent import Agent, AgentCapability
from agent_reach.sidecar.payload.redact import paths_for
from agent_reach.sidecar.payload.schemas import validator_for


class HostedCapability:
    def __init__(
        self, agent: Agent, declared: AgentCapability | None, policy: Policy, limiter_key: str
    ) -> None:
        self.agent, self.declared, self.policy, self.limiter_key = agent, declared, policy, limiter_key
        self.qualified_name = f"{agent.namespace}/{agent.name}"
        self.unsafe = declared is None or declared.effects == "unsafe"
        self.result_redactions = paths_for(policy.redact, "result")
        self.output = validator_for(agent.schema(declared.output_schema)) if declared else None
