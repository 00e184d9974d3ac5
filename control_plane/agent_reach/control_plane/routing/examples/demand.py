"""Tracks which registered capabilities should have model-written examples under the current policy."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from agent_reach._servers.model.identity import tenant_of
from agent_reach._servers.model.policy import Llm, Policy
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.registry.informer import ChangeSet, Informer
from agent_reach.control_plane.store import layout
from agent_reach.model.agent import Agent, AgentCapability


class Subject(NamedTuple):
    """A capability that has no examples of its own, and the model that is to write some."""

    key: str
    agent: Agent
    capability: AgentCapability
    llm: Llm


def examples_key(namespace: str, agent: str, capability: str, description: str) -> str:
    """Replicas of an agent share it. Other agents never do, so none can read or plant another's examples."""
    digest = hashlib.sha256(msgspec.json.encode([namespace, agent, capability, description])).hexdigest()
    return f"{layout.EXAMPLES}{tenant_of(namespace)}/{digest}"


def tenant_in(key: str) -> str:
    return key.removeprefix(layout.EXAMPLES).partition("/")[0]


def writer_for(policy: Policy, namespace: str, agent: str, capability: str) -> Llm | None:
    llm = policy.for_target(namespace, agent, capability).routing.llm
    return llm if llm and llm.examples else None


def subjects_of(agent: Agent, policy: Policy) -> Iterator[Subject]:
    for capability in agent.capabilities:
        names = agent.namespace, agent.name, capability.name
        if not capability.examples and (llm := writer_for(policy, *names)):
            yield Subject(examples_key(*names, capability.description), agent, capability, llm)


def llm_settings(policy: Policy) -> object:
    """The part of the policy that decides which model writes examples for what. None if it names none."""
    overrides = [override for override in policy.overrides if "llm" in override.routing]
    return (policy.routing.llm, overrides) if policy.routing.llm or overrides else None


class Demand:
    def __init__(self, informer: Informer) -> None:
        self._informer = informer
        self.version = 0  # grows whenever `subjects` may have changed
        self.settings = llm_settings(informer.policy)
        self._documents: dict[str, AgentDocument] = {}
        self._by_instance: dict[str, list[Subject]] = {}
        self._subjects: dict[str, Subject] | None = None
        self._on_change(ChangeSet(instances=set(informer.instances)))
        informer.listeners.append(self._on_change)

    def subjects(self) -> dict[str, Subject]:
        """By key. The result is never changed afterwards, so another thread may read it."""
        if self.settings is None:
            return {}
        if self._subjects is None:
            for key in self._documents.keys() - self._by_instance.keys():
                self._by_instance[key] = list(subjects_of(self._documents[key].agent, self._informer.policy))
            self._subjects = {s.key: s for subjects in self._by_instance.values() for s in subjects}
        return self._subjects

    def _on_change(self, changed: ChangeSet) -> None:
        if changed.policy and self.settings != (settings := llm_settings(self._informer.policy)):
            self.settings = settings
            self._by_instance.clear()
            self._invalidate()
        for key in changed.instances:
            instance = self._informer.instances.get(key)
            document = instance.document if instance and not instance.record.evicted else None
            if document is not self._documents.get(key):
                self._documents.pop(key, None)
                self._by_instance.pop(key, None)
                if document:
                    self._documents[key] = document
                self._invalidate()

    def _invalidate(self) -> None:
        self._subjects = None
        self.version += 1
