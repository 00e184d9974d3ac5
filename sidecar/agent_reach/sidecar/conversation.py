"""The token that keeps a conversation with the instance that holds its state."""

from __future__ import annotations

import base64

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.model.call import ReachRequest


def conversation_token(namespace: str, agent_id: str, capability: str, state: str) -> str:
    """`state` is the adapter's own, such as an A2A context and task."""
    return (
        base64.urlsafe_b64encode(msgspec.json.encode([namespace, agent_id, capability, state]))
        .decode()
        .rstrip("=")
    )


def continued(request: ReachRequest) -> tuple[ReachRequest, str]:
    """The request, addressed to the conversation's instance, and the adapter's state."""
    try:
        token = base64.urlsafe_b64decode(f"{request.conversation}==")
        namespace, agent_id, capability, state = msgspec.json.decode(token, type=tuple[str, str, str, str])
    except ValueError:
        raise InvalidRequest(
            "`conversation` is not one that a reply gave. Leave it out to start afresh."
        ) from None
    capability = request.capability or request.target_capability or capability
    return msgspec.structs.replace(request, agent=agent_id, namespace=namespace, capability=capability), state
