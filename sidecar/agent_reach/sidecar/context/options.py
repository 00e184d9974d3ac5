"""How a frontend wants a call to be made."""

from __future__ import annotations

import msgspec

from agent_reach.sidecar.link.messages import Proxied
from agent_reach.sidecar.routing.target import Target


class CallOptions(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    wants_stream: bool = False
    untouched: bool = False  # the agent's reply is passed on without being parsed, checked or collected
    target: Target | None = None  # set by a frontend that has already looked it up
    proxied: Proxied | None = None
    conversation: str = ""  # the adapter's state, from an earlier reply
    has_attachments: bool = False  # the body is a message's words and files, not arguments
    # The rest of the request, for an agent that speaks the caller's protocol. With this and no body, a call
    # asks about earlier work and has no payload to check.
    native: bytes = b""
    is_task: bool = False
    generated_key: str = ""  # the idempotency key of a task whose caller gave none
