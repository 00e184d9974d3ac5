"""The route table: every instance that this sidecar may call, indexed for exact lookup."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from agent_reach._servers.model.policy import Policy
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.retry import RetryBudget
from agent_reach.sidecar.routing.target import Target
from agent_reach.sidecar.routing.track_record import TrackRecord

K = TypeVar("K")
V = TypeVar("V")


class Replicas:
    """The instances that share a namespace and a name."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace, self.name = namespace, name
        self.instances: dict[str, Instance] = {}
        self.targets: dict[str, Target] = {}
        self.records: dict[str, TrackRecord] = {}
        self.retries = RetryBudget()

    def capabilities(self) -> list[str]:
        return list(
            dict.fromkeys(name for instance in self.instances.values() for name in instance.capabilities)
        )

    def offers(self, capability: str) -> bool:
        return any(capability in instance.capabilities for instance in self.instances.values())


class RouteTable:
    """Holds this sidecar's own instances and those that the control plane pushed; its own win."""

    def __init__(self) -> None:
        self.policy = Policy()
        self.own_address = ""  # where peers reach this sidecar, as the control plane saw it
        self.instances: dict[str, Instance] = {}
        self.pushed: dict[str, Instance] = {}
        self.by_name: dict[str, dict[str, Replicas]] = {}
        self.by_capability: dict[str, dict[Replicas, None]] = {}
        self.by_id: dict[str, dict[str, Instance]] = {}
        # Called when what exists, or the policy, changes. A change of health is not one.
        self.on_change: list[Callable[[], None]] = []
        self._own: dict[str, Instance] = {}

    def set_policy(self, policy: Policy) -> None:
        self.policy = policy
        for namespaces in self.by_name.values():
            for replicas in namespaces.values():
                replicas.targets.clear()
        self._changed()

    def put(self, key: str, instance: Instance | None, *, own: bool) -> None:
        """Adds or replaces an instance; None removes it."""
        source = self._own if own else self.pushed
        if instance:
            source[key] = instance
        else:
            source.pop(key, None)
        old, new = self.instances.get(key), self._own.get(key) or self.pushed.get(key)
        if old is new:
            return
        if old:
            self._unindex(old)
        if new:
            self._index(new)
        if old and new:
            new.inherit(old)
        self._changed()

    def set_loads(self, sidecar_id: str, loads: dict[str, float]) -> None:
        for key, load in loads.items():
            instance = self.instances.get(key)
            if instance and instance.sidecar_id == sidecar_id:
                instance.load = min(max(0.0, load), 1.0)

    def target(self, replicas: Replicas, capability: str) -> Target:
        if capability not in replicas.targets:
            offering = [
                i for i in replicas.instances.values() if not capability or capability in i.capabilities
            ]
            offering = [instance for instance in offering if instance.static] or offering
            record = replicas.records.setdefault(capability, TrackRecord())
            replicas.targets[capability] = Target(offering, capability, self.policy, replicas.retries, record)
        return replicas.targets[capability]

    def _index(self, instance: Instance) -> None:
        agent = instance.agent
        namespaces = self.by_name.setdefault(agent.name, {})
        replicas = namespaces.setdefault(agent.namespace, Replicas(agent.namespace, agent.name))
        replicas.instances[instance.key] = self.instances[instance.key] = instance
        replicas.targets.clear()
        self.by_id.setdefault(agent.agent_id, {})[agent.namespace] = instance
        for capability in instance.capabilities:
            self.by_capability.setdefault(capability, {})[replicas] = None

    def _unindex(self, instance: Instance) -> None:
        agent = instance.agent
        replicas = self.by_name[agent.name][agent.namespace]
        del replicas.instances[instance.key], self.instances[instance.key]
        replicas.targets.clear()
        _discard(self.by_id, agent.agent_id, agent.namespace)
        if not replicas.instances:
            _discard(self.by_name, agent.name, agent.namespace)
        for capability in instance.capabilities:
            if not replicas.offers(capability):
                _discard(self.by_capability, capability, replicas)

    def _changed(self) -> None:
        for listener in self.on_change:
            listener()


def _discard(index: dict[str, dict[K, V]], name: str, member: K) -> None:
    del index[name][member]
    if not index[name]:
        del index[name]
