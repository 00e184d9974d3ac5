"""Builds a direct call to an agent when the sidecar is unavailable. It does no I/O."""

from __future__ import annotations

import logging
import os
import secrets
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from agent_reach._call_context import CURRENT
from agent_reach._client.operations import Operation, SidecarEndpoint, SidecarUnavailable
from agent_reach.errors import (
    AgentError,
    DeadlineExceeded,
    InvalidRequest,
    InvalidResponse,
    Outcome,
    Unavailable,
)
from agent_reach.http.client import Pool
from agent_reach.http.message import EVENT_STREAM, JSON_HEADER, Received, is_json, media_type
from agent_reach.model.call import ReachReply, ReachRequest, Usage
from agent_reach.model.duration import Duration
from agent_reach.model.values import encode

log = logging.getLogger("agent_reach")

VARIABLE = "REACH_DIRECT"
_DEFAULT_SECONDS = 60.0


class DirectAgent(SidecarEndpoint):
    """An agent's endpoint, used instead of the sidecar's."""

    def __init__(self, name: str, url: str) -> None:
        try:
            parts = urlsplit(url)
            super().__init__(f"{parts.scheme}://{parts.netloc}")
        except (ValueError, InvalidRequest):
            raise InvalidRequest(
                f"`direct` or {VARIABLE} must give {name!r} a URL such as http://127.0.0.1:9011/invoke, "
                f"as in {VARIABLE}=NAME=URL,NAME=URL."
            ) from None
        self.name, self.target = name, Pool(url).target

    def connect_error(self, error: Exception) -> Unavailable:
        return Unavailable(
            f"Neither the sidecar nor `{self.name}` at {self.url} answers. Start one of them, "
            f"or correct `direct` or {VARIABLE}."
        )


class Bypass:
    def __init__(self, direct: Mapping[str, str] | None) -> None:
        if direct is None:
            entries = (
                entry.partition("=") for entry in os.environ.get(VARIABLE, "").split(",") if entry.strip()
            )
            direct = {name.strip(): url.strip() for name, _, url in entries}
        self._agents = {name: DirectAgent(name, url) for name, url in direct.items()}

    def direct_call(
        self, unavailable: SidecarUnavailable, request: ReachRequest, idempotency_key: str | None
    ) -> tuple[DirectAgent, Operation[ReachReply]]:
        """Returns the agent and the request to send it. Raises `unavailable` if the call needs the mesh."""
        name = f"{request.namespace}/{request.agent}" if request.namespace else request.agent
        agent = self._agents.get(name or "")
        capability = request.capability or request.target_capability or ""
        needs_the_mesh = (
            idempotency_key is not None or request.conversation or (request.query and not capability)
        )
        if not (agent and request.agent) or needs_the_mesh:
            raise unavailable
        log.warning(
            "No sidecar answers, so %r is called at %s with none of the mesh's checks.", name, agent.url
        )

        parent = CURRENT.get()
        seconds = _DEFAULT_SECONDS if request.timeout is None else Duration.parse(request.timeout)
        if parent and (left := parent.time_left) is not None:
            seconds = min(seconds, left)  # only the deadline ends a loop of direct calls
        if seconds < 0.001:
            raise DeadlineExceeded("No time is left for this call. Raise `timeout`.", outcome="not_started")
        message_id, trace_id = secrets.token_hex(16), (parent and parent.trace_id) or secrets.token_hex(16)
        lines = (
            f"reach-capability: {quote(capability, safe='')}\r\n"
            "reach-caller: \r\n"  # no sidecar has verified the caller
            f"idempotency-key: {message_id}\r\n"
            f"reach-timeout-ms: {seconds * 1000:.0f}\r\n"
            f"traceparent: 00-{trace_id}-{message_id[:16]}-01\r\n"
            "connection: close\r\n"
        )
        blank = ReachReply(
            result=None,
            agent=request.agent,
            instance="",
            capability=capability,
            message_id=message_id,
            trace_id=trace_id,
            context_lifecycle_id="",
            usage=Usage(),
            replayed=False,
        )
        default = {"query": request.query} if request.query else {}
        body = encode(default if request.payload is None else request.payload)
        head = JSON_HEADER + lines.encode()
        return agent, _DirectCall(b"POST " + agent.target, lambda _: blank, head, body, seconds)


class _DirectCall(Operation[ReachReply]):
    """A call straight to an agent. `decode` returns the reply without its result."""

    def read(self, received: Received) -> ReachReply:
        reply, status = self.decode(received.body), received.status
        content_type = received.headers.get(b"content-type", b"")
        succeeded = 200 <= status < 300
        if media_type(content_type) == EVENT_STREAM:
            raise InvalidResponse(
                f"`{reply.agent}` answered with a stream, which needs a sidecar. Start one.",
                outcome="unknown",
                trace_id=reply.trace_id,
            )
        value: Any = received.body.decode(errors="replace") or None
        try:
            value = msgspec.json.decode(received.body) if value and is_json(content_type) else value
        except (ValueError, RecursionError) as error:
            if succeeded:
                raise InvalidResponse(
                    f"The reply of `{reply.agent}` is not the JSON that it claims to be: {error}. "
                    "The work was done.",
                    trace_id=reply.trace_id,
                    raw=value,
                ) from None
        if succeeded:
            return msgspec.structs.replace(reply, result=value)
        raise AgentError(
            f"`{reply.agent}` answered with status {status}; `reply` has what it said.",
            status=status if 400 <= status < 600 else 502,
            outcome=_outcome(received),
            trace_id=reply.trace_id,
            reply=value,
            agent=reply.agent,
            capability=reply.capability,
        )


def _outcome(failure: Received) -> Outcome:
    if failure.status in (429, 503) and b"retry-after" in failure.headers:
        return "not_started"
    return "unknown" if failure.status in (502, 504) else "finished"
