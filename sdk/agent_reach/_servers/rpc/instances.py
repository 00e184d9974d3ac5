"""Converts gRPC instances to listed agents."""

from __future__ import annotations

from collections.abc import Iterable

from agent_reach.model.agent import AGENT, ListedAgent
from agent_reach.v1.registry_pb2 import Instance


def listed_agents(instances: Iterable[Instance]) -> list[ListedAgent]:
    return [
        ListedAgent.of(
            AGENT.from_json(instance.document.encode()),
            healthy=instance.healthy,
            suspect=instance.suspect,
            sidecar=instance.sidecar_id,
        )
        for instance in instances
    ]
