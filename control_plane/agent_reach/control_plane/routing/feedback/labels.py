"""Validates feedback labels, and selects those that apply to a caller."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from agent_reach._servers.model.identity import DEFAULT_NAMESPACE
from agent_reach.control_plane.registry.informer import Informer
from agent_reach.control_plane.routing.text import tidy
from agent_reach.control_plane.store.layout import FeedbackRecord, StoredLabel
from agent_reach.errors import AmbiguousRoute, InvalidRequest, NotFound, ReachError, TooLarge
from agent_reach.model.agent import Agent
from agent_reach.model.names import MAX_NAME, near_names, suggestion, within
from agent_reach.v1.routing_pb2 import Feedback

MAX_QUERY_CHARACTERS = 2000


class Labeller:
    """Checks feedback against what its scope may see. It reads no shared state once made."""

    def __init__(self, informer: Informer, scope: str) -> None:
        self._scope, self._policy = scope, informer.policy
        self._agents = [i.document.agent for i in informer.instances.values() if not i.record.evicted]

    def labels(self, given: Sequence[Feedback]) -> list[StoredLabel]:
        """One label for each distinct query. If a query is repeated, the last label wins."""
        offering: defaultdict[str, list[Agent]] = defaultdict(list)
        for agent in self._agents:
            for capability in agent.capabilities:
                if self._policy.allows(self._scope, agent.namespace, capability.name):
                    offering[capability.name].append(agent)
        labels = {}
        for position, item in enumerate(given):
            try:
                label = self._label(item, offering)
            except ReachError as error:
                place = f"Item {position + 1} of {len(given)}: " if len(given) > 1 else ""
                raise type(error)(
                    f"{place}{error.detail} Nothing was stored.", item=position, **error.extra
                ) from None
            labels[label.id] = label
        return list(labels.values())

    def _label(self, item: Feedback, offering: dict[str, list[Agent]]) -> StoredLabel:
        query = item.query.strip()
        if not query:
            raise InvalidRequest("The query is empty. Give the words that a caller would use.")
        if len(query) > MAX_QUERY_CHARACTERS:
            raise TooLarge(
                f"The query is over the limit of {MAX_QUERY_CHARACTERS:,} characters. "
                "Keep the part that says what is wanted."
            )
        if not item.capability and (item.agent or item.namespace):
            raise InvalidRequest("An agent or a namespace needs a capability. Name one, or leave all out.")
        namespace = self._namespace_of(item, offering) if item.capability else ""
        digest = hashlib.sha256(f"{self._scope}\0{_folded(query)}".encode()).hexdigest()
        return StoredLabel(digest[:16], query, namespace, item.agent, item.capability)

    def _namespace_of(self, item: Feedback, offering: dict[str, list[Agent]]) -> str:
        name = item.capability
        if not (agents := offering.get(name, [])):
            raise _not_found("No capability that you may see is named", name, offering)
        if item.namespace:
            known = {agent.namespace for agent in agents}
            if not (agents := [agent for agent in agents if agent.namespace == item.namespace]):
                raise _not_found(f"`{name}` is not offered in the namespace", item.namespace, known)
        if item.agent:
            known = {agent.name for agent in agents}
            if not (agents := [agent for agent in agents if agent.name == item.agent]):
                raise _not_found(f"`{name}` is not offered by the agent", item.agent, known)
        namespaces, home = sorted({agent.namespace for agent in agents}), self._scope or DEFAULT_NAMESPACE
        if home in namespaces:
            return home
        if len(namespaces) > 1:
            shown = ", ".join(f"`{namespace}`" for namespace in namespaces[:5])
            raise AmbiguousRoute(f"Several namespaces offer `{name}`. Give `namespace`, such as {shown}.")
        return namespaces[0]


def newest_first(records: Iterable[FeedbackRecord]) -> list[tuple[FeedbackRecord, StoredLabel]]:
    """Every label that no later one of its scope has replaced."""
    labels: dict[str, tuple[FeedbackRecord, StoredLabel]] = {}
    for record in sorted(records, key=lambda record: -record.order):
        for label in reversed(record.labels):
            labels.setdefault(label.id, (record, label))
    return list(labels.values())


def in_force(records: Iterable[FeedbackRecord], caller: str) -> list[StoredLabel]:
    """The labels that apply to `caller`. For one query, that of the nearest namespace wins."""
    applying = newest_first(record for record in records if within(caller, record.scope))
    applying.sort(key=lambda pair: len(pair[0].scope))
    return list({_folded(label.query): label for _, label in applying}.values())


def is_labelled(query: str, labelled: Sequence[str]) -> bool:
    """Whether `query` is one of `labelled`. A longer one than a label can hold is not, whatever its ends."""
    if not labelled or len(query.strip()) > MAX_QUERY_CHARACTERS:
        return False
    return _folded(query) in map(_folded, labelled)


def _folded(query: str) -> str:
    return tidy(query).casefold()


def _not_found(opening: str, name: str, known: Iterable[str]) -> NotFound:
    near = near_names(name, known)
    advice = suggestion(near) or " `reachctl routes` lists what is offered."
    return NotFound(f"{opening} `{name[:MAX_NAME]}`.{advice}", near=near)
