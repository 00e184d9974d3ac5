"""Counts what each tenant holds in the registry, and refuses what would take it past the policy's quotas.

A change reserves its quota while it is written, so one replica never overshoots. Several may, by the
changes that they are writing at one moment.
"""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import reduce
from operator import or_

from agent_reach._servers.model.identity import SidecarIdentity, tenant_of
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.registry.informer import ChangeSet, Informer
from agent_reach.control_plane.store import layout
from agent_reach.errors import TooLarge
from agent_reach.model.agent import Agent

# The default model's, with its key. It is fixed, so that a change of model puts nobody over a quota.
VECTOR_BYTES = 3328
_RECORD_BYTES = 512

_Cost = Counter[str]  # by the quota's name
_Holder = tuple[str, str]  # a tenant, and a key in the store


class QuotaTracker:
    def __init__(self, informer: Informer) -> None:
        self._informer = informer
        self._used: defaultdict[str, _Cost] = defaultdict(Counter)
        self._stored: dict[str, tuple[str, _Cost]] = {}  # by key, with its tenant
        self._costs: dict[_Holder, list[_Cost]] = {}  # stored or being written; the largest counts
        self._on_change(ChangeSet(instances=set(informer.instances), sidecars=set(informer.sidecars)))
        informer.listeners.append(self._on_change)

    def reserve_instance(self, document: AgentDocument) -> AbstractContextManager[None]:
        agent = document.agent
        return self._reserve((tenant_of(agent.namespace), layout.INSTANCES + agent.key), _cost_of(document))

    def reserve_sidecar(self, sidecar: SidecarIdentity) -> AbstractContextManager[None]:
        if not sidecar.scope:  # the operator's own
            return contextlib.nullcontext()
        return self._reserve((tenant_of(sidecar.scope), layout.SIDECARS + sidecar.id), Counter(sidecars=1))

    @contextlib.contextmanager
    def _reserve(self, holder: _Holder, cost: _Cost) -> Iterator[None]:
        tenant = holder[0]
        # Only growth is refused, so under a lowered quota agents can still return, change and shrink.
        for quota, growth in (cost - self._charge(holder)).items():
            limit = self._informer.policy.quotas.limit(tenant, quota)
            wanted = self._used[tenant][quota] + growth
            if wanted > limit:
                raise TooLarge(
                    f"`{tenant}` has a quota of {limit:,} {quota.replace('_', ' ')}, and this would make "
                    f"{wanted:,}. Remove some, or have `quotas.{quota}` raised in the policy.",
                    quota=quota,
                )
        self._hold(holder, cost)
        try:
            yield
        finally:
            self._release(holder, cost)

    def _on_change(self, changed: ChangeSet) -> None:
        for name in changed.instances:
            self._forget(key := layout.INSTANCES + name)
            if instance := self._informer.instances.get(name):
                self._remember(key, instance.document.agent.namespace, _cost_of(instance.document))
        for name in changed.sidecars:
            self._forget(key := layout.SIDECARS + name)
            if sidecar := self._informer.sidecars.get(name):
                self._remember(key, sidecar.scope, Counter(sidecars=1))

    def _remember(self, key: str, namespace: str, cost: _Cost) -> None:
        self._stored[key] = tenant_of(namespace), cost
        self._hold((tenant_of(namespace), key), cost)

    def _forget(self, key: str) -> None:
        if key in self._stored:
            tenant, cost = self._stored.pop(key)
            self._release((tenant, key), cost)

    def _hold(self, holder: _Holder, cost: _Cost) -> None:
        self._used[holder[0]] += cost - self._charge(holder)
        self._costs.setdefault(holder, []).append(cost)

    def _release(self, holder: _Holder, cost: _Cost) -> None:
        self._costs[holder].remove(cost)
        self._used[holder[0]] -= cost - self._charge(holder)
        if not self._costs[holder]:
            del self._costs[holder]

    def _charge(self, holder: _Holder) -> _Cost:
        return reduce(or_, self._costs.get(holder, ()), Counter())


def max_vectors(agent: Agent) -> int:
    """An upper bound on the texts that routing embeds for an agent. It does not read the schemas."""
    counts = (4 + bool(one.input_schema) + len(one.examples) for one in agent.capabilities)
    return sum(counts) + bool(agent.description)


def _cost_of(document: AgentDocument) -> _Cost:
    """Errs high: the store compresses documents, and keeps one vector for a text that replicas share."""
    capabilities = document.agent.capabilities
    size = _RECORD_BYTES + len(document.text.encode()) + max_vectors(document.agent) * VECTOR_BYTES
    return Counter(instances=1, capabilities=len(capabilities), stored_bytes=size)
