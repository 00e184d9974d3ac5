"""The sidecar's API with no I/O: each request's bytes, and how its reply is read."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from agent_reach._call_context import current_call, inherited_header_lines
from agent_reach.errors import (
    InvalidRequest,
    InvalidResponse,
    OutcomeUnknown,
    ReachError,
    Unavailable,
)
from agent_reach.http.message import JSON_HEADER, Received
from agent_reach.model.agent import AGENT, Agent, AgentList, ListedAgent
from agent_reach.model.call import (
    CallInfo,
    Decision,
    Feedback,
    FeedbackList,
    ReachReply,
    ReachRequest,
    StoredFeedback,
    Task,
)
from agent_reach.model.codec import Reader, to_json
from agent_reach.model.duration import Duration
from agent_reach.model.limits import MAX_BODY, body_too_large, too_deep, why_unreadable
from agent_reach.model.values import encode

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8899"
CONNECT_SECONDS = 3.0

_LOOKUP_SECONDS = 30.0
# The sidecar enforces a call's deadline. The client waits this much longer, in case the sidecar has hung.
_GRACE_SECONDS = 3.0
_HEADER_VALUE = re.compile(r"(?! )[^\x00-\x1f\x7f\ud800-\udfff]+(?<! )")


class SidecarUnavailable(Unavailable):
    """No connection was made, so the sidecar cannot have the request."""


class SidecarEndpoint:
    """The sidecar's address, and the errors raised when talking to it fails."""

    def __init__(self, url: str | None) -> None:
        self.url = (url or os.environ.get("REACH_URL") or DEFAULT_URL).rstrip("/")
        try:
            parts = urlsplit(self.url)
            self.host, self.port = parts.hostname or "", parts.port or 80
            self._host_line = b"host: %b\r\n" % parts.netloc.encode("idna")
            usable = self.host and self.url == f"http://{parts.netloc}" and parts.username is None
        except ValueError:
            usable = False
        if not usable:
            raise InvalidRequest(
                f"`gateway_url` or REACH_URL must be a URL such as {DEFAULT_URL}, got {self.url!r}."
            )

    def head(self, operation: Operation[Any]) -> bytes:
        return b"%b HTTP/1.1\r\n%b%b" % (operation.line, self._host_line, operation.header_lines)

    def connect_error(self, error: Exception) -> Unavailable:
        reason = (
            os.strerror(error.errno) if isinstance(error, ConnectionError) and error.errno else str(error)
        )
        return SidecarUnavailable(
            f"No sidecar answers at {self.url} ({reason or 'timed out'}). "
            "Start one with `reachctl up`, or set REACH_URL to where yours listens."
        )

    def reply_error(self, error: Exception) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"The request went to {self.url}, and no whole reply came ({str(error) or 'timed out'}). "
            "The work may have run: check before you send it again, or use an `idempotency_key`."
        )


class Operation(msgspec.Struct, Generic[T]):
    """One request to the sidecar, and how to decode its reply. `timeout` is in seconds."""

    line: bytes  # the method and the target
    decode: Callable[[bytes], T]
    header_lines: bytes = b""
    body: bytes = b""
    timeout: float | None = _LOOKUP_SECONDS

    def read(self, received: Received) -> T:
        try:
            if received.status in (200, 202):
                return self.decode(received.body)
            error = error_of(msgspec.json.decode(received.body))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, InvalidRequest) as reason:
            error = InvalidResponse(
                f"The reply (status {received.status}) cannot be read: {why_unreadable(reason)}. "
                "Check that `gateway_url` or REACH_URL names a sidecar.",
                outcome="unknown",
            )
        raise error


def error_of(problem: Mapping[str, Any]) -> ReachError:
    error = ReachError.from_problem(problem)
    if "reply" in error.extra:  # so that a traceback shows what the agent said
        error.args = (f"{error.detail} {error.extra['reply']!r:.500}",)
    return error


_read_task = msgspec.json.Decoder(Task).decode
_read_reply = msgspec.json.Decoder(ReachReply).decode
_read_decision = msgspec.json.Decoder(Decision).decode
_read_call_info = msgspec.json.Decoder(CallInfo).decode
_LISTING = Reader(AgentList, "listing", wrapping=2)


def send(
    request: ReachRequest, idempotency_key: str | None, *, stream: bool = False
) -> Operation[ReachReply]:
    lines = b"accept: text/event-stream\r\n" if stream else b""
    return _post(b"POST /v1/send", _read_reply, request, lines + _key_line(idempotency_key))


def start_task(request: ReachRequest, idempotency_key: str | None) -> Operation[Task]:
    return _post(b"POST /v1/tasks", _read_task, request, _key_line(idempotency_key))


def get_task(task: Task | str, wait: float = 0) -> Operation[Task]:
    query = f"?wait={math.ceil(wait * 1000)}ms" if wait > 0 else ""
    line = f"GET {_task_path(task)}{query}".encode()
    return Operation(line, _read_task, inherited_header_lines(), timeout=wait + _GRACE_SECONDS)


def cancel_task(task: Task | str) -> Operation[Task]:
    return Operation(f"DELETE {_task_path(task)}".encode(), _read_task, inherited_header_lines())


def _task_path(task: Task | str) -> str:
    task_id = task.id if isinstance(task, Task) else task
    if not (isinstance(task_id, str) and task_id.isascii() and task_id.isalnum()):
        raise InvalidRequest(f"{task_id!r:.60} is not a task's id. Give the one that starting it returned.")
    return f"/v1/tasks/{task_id}"


def _key_line(idempotency_key: str | None) -> bytes:
    if idempotency_key is None:
        return b""
    if not (isinstance(idempotency_key, str) and _HEADER_VALUE.fullmatch(idempotency_key)):
        raise InvalidRequest("`idempotency_key` must be one line of text with no space at either end.")
    return b"idempotency-key: %b\r\n" % idempotency_key.encode()


def route(request: ReachRequest) -> Operation[Decision]:
    return _post(b"POST /v1/route", _read_decision, request, b"")


def add_feedback(feedback: Sequence[Feedback]) -> Operation[list[StoredFeedback]]:
    try:
        body = _within_limit(encode(feedback))
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"The feedback is invalid: {error}.") from None
    lines = JSON_HEADER + inherited_header_lines()
    return Operation(b"POST /v1/feedback", _read_feedback, lines, body, timeout=None)


def list_feedback() -> Operation[list[StoredFeedback]]:
    return Operation(b"GET /v1/feedback", _read_feedback, inherited_header_lines())


def undo_feedback(ids: Sequence[str]) -> Operation[list[StoredFeedback]]:
    if not ids or not all(id_ and isinstance(id_, str) for id_ in ids):
        raise InvalidRequest("Give the `id` of each piece of feedback to undo. `list_feedback()` has them.")
    joined = ",".join(quote(id_, safe="") for id_ in ids)
    return Operation(f"DELETE /v1/feedback/{joined}".encode(), _read_feedback, inherited_header_lines())


def _read_feedback(body: bytes) -> list[StoredFeedback]:
    return msgspec.json.decode(body, type=FeedbackList).feedback


def agents(filters: Mapping[str, object]) -> Operation[list[ListedAgent]]:
    query = urlencode({name: value for name, value in filters.items() if value})
    line = f"GET /v1/agents?{query}".rstrip("?").encode()
    return Operation(line, lambda body: _LISTING.from_json(body).agents, inherited_header_lines())


class _InstanceStatus(msgspec.Struct):
    status: str


def is_healthy(agent: Agent) -> Operation[bool]:
    """Whether the sidecar lists the agent as healthy. Nodes poll this, so only the status is decoded."""
    query = urlencode({"agent_id": agent.agent_id, "namespace": agent.namespace})

    def read(body: bytes) -> bool:
        return (
            _InstanceStatus("healthy")
            in msgspec.json.decode(body, type=dict[str, list[_InstanceStatus]])["agents"]
        )

    return Operation(f"GET /v1/agents?{query}".encode(), read)


def context(handle: str | None) -> Operation[CallInfo]:
    return Operation(
        f"GET /v1/context/{quote(handle or current_call().handle, safe='')}".encode(), _read_call_info
    )


def register(agent: Agent) -> Operation[Agent]:
    return Operation(b"PUT /v1/agents", AGENT.from_json, JSON_HEADER, _within_limit(to_json(agent.to_send())))


def deregister(agent: Agent, timeout: float) -> Operation[Agent]:
    target = f"/v1/agents/{quote(agent.agent_id, safe='')}?{urlencode({'namespace': agent.namespace})}"
    return Operation(f"DELETE {target}".encode(), AGENT.from_json, timeout=timeout)


def _post(line: bytes, decode: Callable[[bytes], T], request: ReachRequest, lines: bytes) -> Operation[T]:
    try:
        body = _within_limit(encode(request))
        timeout = None if request.timeout is None else Duration.parse(request.timeout) + _GRACE_SECONDS
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"The request is invalid: {error}.") from None
    except RecursionError:
        raise too_deep() from None
    return Operation(line, decode, JSON_HEADER + lines + inherited_header_lines(), body, timeout)


def _within_limit(body: bytes) -> bytes:
    if len(body) > MAX_BODY:
        raise body_too_large()
    return body
