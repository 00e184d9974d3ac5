"""A search's caller and filters, which decide what changes to the index could alter its result."""

from __future__ import annotations

from dataclasses import dataclass

from agent_reach._servers.model.policy import Policy
from agent_reach.control_plane.routing.indexing.sources import Impact
from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.model.names import within


@dataclass(frozen=True, kw_only=True)
class SearchRequest:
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

    def depends_on(self, impact: Impact) -> bool:
        if isinstance(impact, str):
            return within(self.caller, impact)
        names = impact.capabilities & {self.capability} if self.capability else impact.capabilities
        return (
            self._admits_agent(impact.namespace, impact.agent)
            and self.policy.allows(self.caller, impact.namespace)
            and any(self.policy.allows(self.caller, impact.namespace, name) for name in names)
        )

    def must_reflect(self, impact: Impact) -> bool:
        """Feedback and the asking sidecar's own registrations are waited for, however long they take."""
        return (isinstance(impact, str) or impact.sidecar_id == self.sidecar_id) and self.depends_on(impact)

    def _admits_agent(self, namespace: str, agent: str) -> bool:
        return (
            self.agent in ("", agent)
            and within(namespace, self.namespace)
            and f"{namespace}/{agent}" not in self.excluded_agents
        )
