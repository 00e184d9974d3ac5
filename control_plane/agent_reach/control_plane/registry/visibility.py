"""What a scope may see."""

from __future__ import annotations

from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.model.names import within
from agent_reach.model.policy import Policy

_UNLISTED = "\0"  # no capability has this name, so it is allowed only where every capability is


class Sight:
    """All that any caller within `scope` may use. The sidecar narrows it for each of its callers."""

    def __init__(self, policy: Policy, scope: str) -> None:
        self._policy = policy
        self._callers = {scope} | {grant.source for grant in policy.grants if within(grant.source, scope)}

    def of(self, document: AgentDocument) -> AgentDocument | None:
        """The document, whole or cut down to what is granted; None if nothing is."""
        agent = document.agent
        if not self._allows(agent.namespace, None):
            return None
        if self._allows(agent.namespace, _UNLISTED):
            return document
        granted = frozenset(c.name for c in agent.capabilities if self._allows(agent.namespace, c.name))
        return document.cut_to(granted) if granted else None

    def _allows(self, namespace: str, capability: str | None) -> bool:
        return any(self._policy.allows(caller, namespace, capability) for caller in self._callers)
