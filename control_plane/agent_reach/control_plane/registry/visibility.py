"""Narrows agent documents and the policy to what one scope may see."""

from __future__ import annotations

from msgspec.structs import replace

from agent_reach._servers.model.policy import Override, Policy, Quotas
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.model.names import within

_UNLISTED = "\0"  # no capability has this name, so it is allowed only where every capability is


class Visibility:
    """All that any caller within `scope` may use. The sidecar narrows it for each of its callers."""

    def __init__(self, policy: Policy, scope: str) -> None:
        self._policy = policy
        self._callers = policy.callers_within(scope)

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


def share_of(policy: Policy, scope: str) -> Policy:
    """What a sidecar needs of the policy to call and be called within `scope`, and no more."""
    held = [grant for grant in policy.grants if overlap(grant.source, scope)]

    def may_apply(override: Override) -> bool:
        if not policy.namespace_isolation or overlap(override.namespace, scope):
            return True
        return any(
            overlap(override.namespace, grant.to)
            and (not grant.capabilities or override.capability in ("", *grant.capabilities))
            for grant in held
        )

    return replace(
        policy,
        grants=tuple(g for g in policy.grants if overlap(g.source, scope) or overlap(g.to, scope)),
        overrides=tuple(filter(may_apply, policy.overrides)),
        quotas=Quotas(),  # only the control plane enforces them
        service_accounts=(),
    )


def overlap(one: str, other: str) -> bool:
    """Whether some namespace is within both scopes."""
    return within(one, other) or within(other, one)
