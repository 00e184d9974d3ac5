"""Converts feedback between its JSON form and its gRPC form."""

from __future__ import annotations

from collections.abc import Iterable

from agent_reach.model.call import Feedback, StoredFeedback
from agent_reach.v1 import routing_pb2 as pb


def to_messages(given: Iterable[Feedback]) -> list[pb.Feedback]:
    return [
        pb.Feedback(
            query=f.query, capability=f.capability or "", agent=f.agent or "", namespace=f.namespace or ""
        )
        for f in given
    ]


def from_messages(stored: Iterable[pb.Feedback]) -> list[StoredFeedback]:
    return [
        StoredFeedback(
            id=f.id,
            query=f.query,
            capability=f.capability or None,
            agent=f.agent or None,
            namespace=f.namespace or None,
            scope=f.scope,
            given_at=f.given_at,
        )
        for f in stored
    ]
