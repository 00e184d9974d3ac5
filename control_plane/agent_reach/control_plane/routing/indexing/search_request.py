"""Who asks for a match, among which capabilities, and so which changes could alter the answer."""

from __future__ import annotations

from dataclasses import dataclass

from agent_reach._servers.model.policy import Policy
from agent_reach.control_plane.routing.indexing.sources import Reach
from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.model.names import within


@dataclass(frozen=True, kw_only=True)
class Question:
    policy: Policy
    caller: str
    sidecar_id: str | None
    namespace: str
    agent: str
    capability: str
    excluded_agents: frozenset[str]

    @property
    def is_narrowed(self) -> bool:
        return bool(self.namespace or self.agent or self.capability or self.excluded_agents)

    def admits(self, entry: Entry) -> bool:
        return self.capability in ("", entry.capability) and self._admits_agent(entry.namespace, entry.agent)

    def depends_on(self, reach: Reach) -> bool:
        if isinstance(reach, str):
            return within(self.caller, reach)
        names = reach.capabilities & {self.capability} if self.capability else reach.capabilities
        return (
            self._admits_agent(reach.namespace, reach.agent)
            and self.policy.allows(self.caller, reach.namespace)
            and any(self.policy.allows(self.caller, reach.namespace, name) for name in names)
        )

    def must_reflect(self, reach: Reach) -> bool:
        """Feedback and the asking sidecar's own registrations are waited for, however long they take."""
        return (isinstance(reach, str) or reach.sidecar_id == self.sidecar_id) and self.depends_on(reach)

    def _admits_agent(self, namespace: str, agent: str) -> bool:
        return (
            self.agent in ("", agent)
            and within(namespace, self.namespace)
            and f"{namespace}/{agent}" not in self.excluded_agents
        )
