"""An agent that this sidecar delivers to."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any

from agent_reach._servers.daemon.waiting import poll_until
from agent_reach._servers.model.policy import Policy
from agent_reach.sidecar.context.hosted_capability import HostedCapability
from agent_reach.sidecar.hosting.concurrency_limiter import ConcurrencyLimiter
from agent_reach.sidecar.hosting.preflight import Backend


class HostedAgent:
    def __init__(self, backend: Backend, policy: Policy) -> None:
        self.running = 0  # calls accepted, those that wait for a slot included
        self._watchers: list[asyncio.Task[None]] = []
        self.limiters: dict[str, ConcurrencyLimiter] = {}  # by `HostedCapability.limiter_key`
        self.configure(backend, policy)

    @property
    def queued(self) -> int:
        return sum(limiter.queued for limiter in self.limiters.values())

    @property
    def inflight(self) -> int:
        return sum(limiter.inflight for limiter in self.limiters.values())

    def configure(self, backend: Backend, policy: Policy) -> None:
        """The slots stay, since the calls that hold them are still running."""
        self.backend, self.policy = backend, policy
        self.agent, self.adapter, self.health = agent, _, _ = backend
        self._declared = {capability.name: capability for capability in agent.capabilities}
        self._capabilities: dict[str, HostedCapability] = {}
        for capability, limiter in self.limiters.items():
            limiter.configure(policy.for_target(agent.namespace, agent.name, capability).concurrency)

    def capability(self, name: str) -> HostedCapability | None:
        """None if the agent has no such capability. An empty name means the agent as a whole."""
        capability = self._capabilities.get(name)
        if capability is None and (name in self._declared or not name):
            agent = self.agent
            policy = self.policy.for_target(agent.namespace, agent.name, name)
            # Capabilities share the instance's slots, unless the policy overrides their limits.
            shared = policy.concurrency == self.policy.for_target(agent.namespace, agent.name).concurrency
            key = "" if shared else name
            self.limiters.setdefault(key, ConcurrencyLimiter(agent.name, policy.concurrency))
            capability = HostedCapability(agent, self._declared.get(name), policy, key)
            self._capabilities[name] = capability
        return capability

    def watch(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs a health or discovery loop until `stop_watching`."""
        self._watchers.append(asyncio.create_task(work))

    def stop_watching(self) -> None:
        while self._watchers:
            self._watchers.pop().cancel()

    async def drain(self) -> None:
        """Waits for the calls that it has accepted, each of which has a deadline, and closes."""
        await poll_until(lambda: not self.running)
        await self.adapter.retire()
