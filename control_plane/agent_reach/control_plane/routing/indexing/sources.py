"""What an index is made from: instances' capabilities, and feedback."""

from __future__ import annotations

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


class InstanceSource:
    """The capabilities of one instance. `written_at` is the store's revision."""

    def __init__(self, key: str, sidecar_id: str, document: AgentDocument, written_at: int) -> None:
        self.key, self.sidecar_id, self.document, self.written_at = key, sidecar_id, document, written_at
        self.tenant, self.size = tenant_of(document.agent.namespace), len(document.agent.capabilities)
        self.embedded = 0  # how many of its texts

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


class FeedbackSource:
    """The feedback that was given in one call."""

    def __init__(self, key: str, record: FeedbackRecord) -> None:
        self.key, self.record, self.impact = key, record, record.scope
        self.tenant, self.size = tenant_of(record.scope), len(record.labels)
        self.embedded = 0

    @cached_property
    def texts(self) -> list[str]:
        return [label.query for label in self.record.labels]


Source = InstanceSource | FeedbackSource
