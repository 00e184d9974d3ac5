"""What goes into a call: who is calling, as far as the headers can be trusted to say, and how."""

from __future__ import annotations

import re
from collections.abc import Callable

import msgspec

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import Forbidden, InvalidRequest, ReachError
from agent_reach.http.message import Headers
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.link.messages import Proxied
from agent_reach.sidecar.routing.target import Target

_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_IN_BAGGAGE = re.compile(rb"(?:^|,)\s*reach-context\s*=\s*([^,;\s]*)", re.IGNORECASE)
_KEY = re.compile(rb"[ -~]{1,255}")


class Caller(msgspec.Struct, frozen=True, gc=False):
    """The agent that holds the context handle, or else the sidecar's scope.

    A frontend makes its call inside `with caller:`, which gives errors their trace id and tells the parent
    call that its agent is waiting for another.
    """

    namespace: str
    name: str
    trace_id: str
    parent_span: str
    trace_flags: str
    idempotency_key: str = ""
    parent: InboundCall | None = None  # the call that the agent is serving

    def __enter__(self) -> Caller:
        if self.parent:
            self.parent.begin_nested_call()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, ReachError):
            error.trace_id = self.trace_id
            if error.status >= 500:
                self.advise_keeping_key(error)
        if self.parent:
            self.parent.end_nested_call(failed=bool(error))

    def advise_keeping_key(self, error: ReachError) -> None:
        """For a refusal that an earlier call with the same key may not have met."""
        if self.idempotency_key and error.outcome == "not_started":
            error.detail += " An earlier call with this key may have run, so keep the key when you retry."

    @property
    def ancestors(self) -> tuple[str, ...]:
        return self.parent.path if self.parent else ()


class CallOptions(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """How a frontend wants a call to be made."""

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


class Callers(msgspec.Struct, frozen=True):
    """Identifies the callers of one sidecar."""

    identity: SidecarIdentity
    running: dict[str, InboundCall]  # the calls that its agents are serving, by context handle
    sampler: Callable[[str], bool] | None  # says by its id whether a new trace is sampled

    def identify(self, headers: Headers) -> Caller:
        key = _idempotency_key(headers[b"idempotency-key"]) if b"idempotency-key" in headers else ""
        trace = _TRACEPARENT.match(headers[b"traceparent"]) if b"traceparent" in headers else None
        handle = headers.get(b"reach-context")
        if not handle and b"baggage" in headers and (found := _IN_BAGGAGE.search(headers[b"baggage"])):
            handle = found[1]
        if handle:
            parent = self._parent(handle)
            agent, call = parent.capability.agent, parent.call
            span = (call.attempt_id or call.message_id)[:16]
            if trace and trace[1].decode() == call.trace_id:
                span = trace[2].decode()
            return Caller(agent.namespace, agent.name, call.trace_id, span, call.trace_flags, key, parent)
        if trace:
            trace_id, span, flags = map(bytes.decode, trace.groups())
        else:
            trace_id, span = new_id(), ""
            flags = "00" if self.sampler and not self.sampler(trace_id) else "01"
        return Caller(self.identity.scope, self.identity.agent, trace_id, span, flags, key)

    def _parent(self, handle: bytes) -> InboundCall:
        parent = self.running.get(handle.decode("latin-1").strip())
        if parent is None:
            raise Forbidden(
                "This Reach-Context handle is unknown here, or its call has ended. Send it to the agent's "
                "own sidecar while the call runs, or leave it out to start a new chain."
            )
        return parent


def _idempotency_key(value: bytes) -> str:
    if not _KEY.fullmatch(value := value.strip()):
        raise InvalidRequest("Idempotency-Key must be 1 to 255 printable ASCII characters, such as a UUID.")
    return value.decode()
