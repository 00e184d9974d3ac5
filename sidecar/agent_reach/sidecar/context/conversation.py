"""The token that keeps a conversation with the instance that holds its state, and with its caller."""

from __future__ import annotations

import base64
import hmac

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.link.messages import Call


class Signatures:
    """At the target's sidecar: binds an adapter's state to the namespace that it was given to."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def sign(self, call: Call, state: str) -> str:
        message = msgspec.json.encode([call.caller_namespace, call.instance, state])
        return state and hmac.digest(self._secret, message, "sha256")[:16].hex() + state

    def verified(self, call: Call) -> str:
        state = call.conversation[32:]
        if not hmac.compare_digest(self.sign(call, state).encode(), call.conversation.encode()):
            raise InvalidRequest(
                "`conversation` is not one that this caller was given. Leave it out to start afresh."
            )
        return state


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
