"""Who is calling, as far as a request's headers can be trusted to say."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import ClassVar

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import Forbidden, InvalidRequest, ReachError
from agent_reach.http.message import EVENT_STREAM, Headers
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Call, Proxied
from agent_reach.sidecar.routing.target import Target

_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_IN_BAGGAGE = re.compile(rb"(?:^|,)\s*reach-context\s*=\s*([^,;\s]*)", re.IGNORECASE)
_KEY = re.compile(rb"[ -~]{1,255}")


class Caller:
    """The agent that holds the context handle, or else the sidecar's scope.

    A call runs inside `with origin:`, which gives its errors their trace id and tells the call that it
    was made in how it went.
    """

    __slots__ = (
        "conversation", "detach", "has_attachments", "idempotency_key", "may_differ_on_repeat", "name",
        "namespace", "native", "parent", "parent_span", "proxied", "succeeded", "trace_flags", "trace_id",
        "untouched", "wants_stream",
    )  # fmt: skip

    # Says by its id whether a new trace is sampled. It is set once, by a sidecar that exports spans.
    sampler: ClassVar[Callable[[str], bool] | None] = None

    def __init__(self, headers: Headers, identity: SidecarIdentity, visits: dict[str, InboundCall]) -> None:
        self.untouched = False  # the agent's reply is to be passed on as it is
        self.proxied: Proxied | None = None
        self.conversation = ""
        self.may_differ_on_repeat = (
            False  # a model read its words, so an earlier try may not have been refused
        )
        self.has_attachments = False  # the body is a message's words and files, not arguments
        self.native = b""  # with this and no body, a call asks after earlier work and has no payload to check
        # For a task: awaited with the call, its target, its seconds left and any filled arguments.
        self.detach: Callable[[Call, Target, float, bytes], Awaitable[None]] | None = None
        self.wants_stream = b"accept" in headers and EVENT_STREAM in headers[b"accept"]
        self.idempotency_key = (
            _idempotency_key(headers[b"idempotency-key"]) if b"idempotency-key" in headers else ""
        )

        handle = headers.get(b"reach-context")
        if not handle and b"baggage" in headers and (found := _IN_BAGGAGE.search(headers[b"baggage"])):
            handle = found[1]
        self.parent = parent = _visit(handle, visits) if handle else None
        trace = _TRACEPARENT.match(headers[b"traceparent"]) if b"traceparent" in headers else None
        if parent:
            self.namespace, self.name = parent.capability.agent.namespace, parent.capability.agent.name
            self.trace_id, self.trace_flags = parent.call.trace_id, parent.call.trace_flags
            if trace and trace[1].decode() == self.trace_id:
                self.parent_span = trace[2].decode()
            else:
                self.parent_span = (parent.call.attempt_id or parent.call.message_id)[:16]
            return
        self.namespace, self.name = identity.scope, identity.agent
        if trace:
            self.trace_id, self.parent_span, self.trace_flags = map(bytes.decode, trace.groups())
        else:
            self.trace_id, self.parent_span, self.trace_flags = new_id(), "", "01"
            if Caller.sampler and not Caller.sampler(self.trace_id):
                self.trace_flags = "00"

    @classmethod
    def of_earlier(cls, call: Call, parent_span: str) -> Caller:
        """Who made a call that an earlier process sent."""
        origin = cls({}, SidecarIdentity("", call.caller_namespace, call.caller), {})
        origin.trace_id, origin.parent_span, origin.trace_flags = call.trace_id, parent_span, call.trace_flags
        return origin

    def __enter__(self) -> Caller:
        self.succeeded = False
        if self.parent:
            self.parent.begin_nested_call()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, ReachError):
            error.trace_id = self.trace_id
            is_passing = error.status >= 500 or self.may_differ_on_repeat
            if self.idempotency_key and error.outcome == "not_started" and is_passing:
                error.detail += " An earlier call with this key may have run, so keep the key when you retry."
        if self.parent:
            self.parent.end_nested_call(failed=bool(error) or not self.succeeded)

    @property
    def ancestors(self) -> tuple[str, ...]:
        return self.parent.path if self.parent else ()


def _visit(handle: bytes, visits: dict[str, InboundCall]) -> InboundCall:
    visit = visits.get(handle.decode("latin-1").strip())
    if visit is None:
        raise Forbidden(
            "This Reach-Context handle is unknown here, or its call has ended. Send it to the agent's own "
            "sidecar while the call runs, or leave it out to start a new chain."
        )
    return visit


def _idempotency_key(value: bytes) -> str:
    if not _KEY.fullmatch(value := value.strip()):
        raise InvalidRequest("Idempotency-Key must be 1 to 255 printable ASCII characters, such as a UUID.")
    return value.decode()
