"""What an index is made from: instances' capabilities, and feedback."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from agent_reach._servers.model.identity import tenant_of
from agent_reach.control_plane.registry.documents import AgentDocument
from agent_reach.control_plane.routing.search.entry import Entry, texts_of
from agent_reach.control_plane.store.layout import FeedbackRecord


class InstanceImpact(NamedTuple):
    """The fields of an instance that decide which searches it could change."""

    sidecar_id: str
    namespace: str
    agent: str
    capabilities: frozenset[str]


# The impact of feedback is its whole scope, since a label overrules others, which may name any capability.
Impact = InstanceImpact | str


@dataclass(eq=False)
class InstanceSource:
    """What one instance can do."""

    key: str
    sidecar_id: str
    document: AgentDocument
    written_at: int  # the store's revision
    embedded: int = 0  # how many of its texts

    @property
    def size(self) -> int:
        return len(self.document.agent.capabilities)

    @cached_property
    def tenant(self) -> str:
        return tenant_of(self.document.agent.namespace)

    @cached_property
    def impact(self) -> Impact:
        agent = self.document.agent
        names = frozenset(capability.name for capability in agent.capabilities)
        return InstanceImpact(self.sidecar_id, agent.namespace, agent.name, names)

    @cached_property
    def entries(self) -> list[Entry]:
        agent = self.document.agent
        return [Entry.of(agent, capability) for capability in agent.capabilities]

    @cached_property
    def texts(self) -> list[str]:
        return [text for entry in self.entries for text in texts_of(entry)]


@dataclass(eq=False)
class FeedbackSource:
    """The feedback that was given in one call."""

    key: str
    record: FeedbackRecord
    embedded: int = 0

    @property
    def size(self) -> int:
        return len(self.record.labels)

    @property
    def tenant(self) -> str:
        return tenant_of(self.record.scope)

    @property
    def impact(self) -> Impact:
        return self.record.scope

    @cached_property
    def texts(self) -> list[str]:
        return [label.query for label in self.record.labels]


Source = InstanceSource | FeedbackSource
