"""An agent that this sidecar delivers to."""

from __future__ import annotations

import asyncio

from agent_reach._servers.model.policy import Policy
from agent_reach.model.agent import Agent, AgentCapability
from agent_reach.sidecar.hosting.admission import Gate
from agent_reach.sidecar.hosting.preflight import Backend
from agent_reach.sidecar.payload.redact import paths_for
from agent_reach.sidecar.payload.schemas import validator_for


class HostedCapability:
    """One of its capabilities, with all that can be worked out before a call."""

    def __init__(self, agent: Agent, declared: AgentCapability | None, policy: Policy, gate: Gate) -> None:
        self.agent, self.declared, self.policy, self.gate = agent, declared, policy, gate
        self.qualified_name = f"{agent.namespace}/{agent.name}"
        self.unsafe = declared is None or declared.effects == "unsafe"
        self.result_redactions = paths_for(policy.redact, "result")
        self.output = validator_for(agent.schema(declared.output_schema)) if declared else None


class HostedAgent:
    def __init__(self, backend: Backend, policy: Policy) -> None:
        self.running = 0  # calls accepted, those that wait for a slot included
        self.discovering: asyncio.Task[None] | None = None
        self._gates: dict[str, Gate] = {}
        self.configure(backend, policy)

    @property
    def queued(self) -> int:
        return sum(gate.queued for gate in self._gates.values())

    @property
    def inflight(self) -> int:
        return sum(gate.inflight for gate in self._gates.values())

    def configure(self, backend: Backend, policy: Policy) -> None:
        """The slots stay, since the calls that hold them are still running."""
        self.backend, self.policy = backend, policy
        self.agent, self.adapter, self.health = agent, _, _ = backend
        self._declared = {capability.name: capability for capability in agent.capabilities}
        self._offers: dict[str, HostedCapability] = {}
        for capability, gate in self._gates.items():
            gate.configure(policy.for_target(agent.namespace, agent.name, capability).concurrency)

    def offer(self, capability: str) -> HostedCapability | None:
        """None if the agent does not offer that. With no name, it is the agent as a whole."""
        offer = self._offers.get(capability)
        if offer is None and (capability in self._declared or not capability):
            agent = self.agent
            policy = self.policy.for_target(agent.namespace, agent.name, capability)
            # Capabilities share the instance's slots, but for one whose limits are overridden.
            shared = policy.concurrency == self.policy.for_target(agent.namespace, agent.name).concurrency
            gate = self._gates.setdefault("" if shared else capability, Gate(agent.name, policy.concurrency))
            offer = self._offers[capability] = HostedCapability(
                agent, self._declared.get(capability), policy, gate
            )
        return offer

    def stop_watching(self) -> None:
        self.health.stop()
        if self.discovering:
            self.discovering.cancel()

    async def drain(self) -> None:
        """Waits for the calls that it has accepted, each of which has a deadline, and closes."""
        while self.running:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await self.adapter.retire()
