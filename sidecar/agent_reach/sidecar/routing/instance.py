"""One copy of an agent, as a calling sidecar knows it."""

from __future__ import annotations

from agent_reach.model.agent import Agent, ListedAgent
from agent_reach.sidecar.routing.breaker import Breaker
from agent_reach.sidecar.routing.history import History


class Instance:
    __slots__ = (
        "address", "agent", "breaker", "capabilities", "healthy", "history",
        "inflight", "key", "load", "sidecar_id", "static", "suspect", "templated",
    )  # fmt: skip

    def __init__(
        self, agent: Agent, sidecar_id: str, address: str, *, healthy: bool, suspect: bool = False
    ) -> None:
        self.key = agent.key
        self.agent = agent
        self.capabilities = {capability.name: capability for capability in agent.capabilities}
        self.templated = any(capability.http for capability in agent.capabilities)
        self.sidecar_id, self.address = sidecar_id, address
        self.healthy, self.suspect = healthy, suspect
        self.static = False  # given by --bypass
        self.inflight = 0
        self.load = 0.0  # as the agent reports it
        self.history = History()
        self.breaker = Breaker()

    def set_status(self, address: str, *, healthy: bool, suspect: bool) -> None:
        # A restart usually fixes an instance, so one that is back need not wait for its breaker.
        if (healthy and not self.healthy) or (self.suspect and not suspect) or address != self.address:
            self.breaker = Breaker()
        self.address, self.healthy, self.suspect = address, healthy, suspect

    def inherit(self, old: Instance) -> None:
        """Keeps the history and load of an instance that only changed its capabilities."""
        was, now = old.agent, self.agent
        if (was.version, was.endpoint, old.sidecar_id) == (now.version, now.endpoint, self.sidecar_id):
            self.history, self.load = old.history, old.load

    def listed(self) -> ListedAgent:
        return ListedAgent.of(self.agent, healthy=self.healthy, suspect=self.suspect, sidecar=self.sidecar_id)
