"""A call that is being delivered. Its agent gets only a random handle to it, and so cannot change it."""

from __future__ import annotations

import asyncio
import functools
import time
from urllib.parse import quote

from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.conversation import Signatures
from agent_reach.sidecar.context.hosted_capability import HostedCapability
from agent_reach.sidecar.link.execution import Execution
from agent_reach.sidecar.link.messages import Call, Delegating

_TRANSIT_SECONDS = 0.05


@functools.lru_cache(maxsize=4096)
def _name_headers(capability: str, caller: str, namespace: str) -> str:
    """Any tenant may give an agent any name, so the caller's namespace is sent too."""
    return (
        f"reach-capability: {quote(capability, safe='')}\r\n"
        f"reach-caller: {quote(caller)}\r\n"
        f"reach-caller-namespace: {quote(namespace) or '/'}\r\n"
    )


class InboundCall:
    __slots__ = (
        "_nested_calls", "arrived", "call", "caller", "capability", "deadline", "execution",
        "handle", "made_nested_call", "nested_call_failed", "queue_seconds", "signatures",
    )  # fmt: skip

    def __init__(
        self,
        call: Call,
        caller: str,
        capability: HostedCapability,
        execution: Execution,
        arrived: float,
        signatures: Signatures,
    ) -> None:
        self.signatures = signatures
        self.call, self.caller, self.capability, self.execution = call, caller, capability, execution
        self.handle = new_id()
        self.arrived = arrived
        self.deadline = arrived + call.time_left
        self.queue_seconds = 0.0
        self.made_nested_call = False  # the agent made a call with the handle
        self.nested_call_failed = False
        self._nested_calls = 0

    @property
    def path(self) -> tuple[str, ...]:
        return (*self.call.path, self.capability.qualified_name)

    def header_lines(self) -> bytes:
        """The headers that every agent gets with a call, whatever the protocol."""
        call, handle = self.call, self.handle
        span = (call.attempt_id or call.message_id)[:16]
        return (
            f"{_name_headers(call.capability, self.caller, call.caller_namespace)}"
            f"idempotency-key: {call.idempotency_key or call.message_id}\r\n"
            f"reach-context: {handle}\r\n"
            f"baggage: reach-context={handle}\r\n"
            f"reach-timeout-ms: {int((self.deadline - time.monotonic()) * 1000)}\r\n"
            f"traceparent: 00-{call.trace_id}-{span}-{call.trace_flags}\r\n"
        ).encode()

    def headers(self) -> dict[str, str]:
        """The same, for protocols that take a mapping. Names are in lower case, and all is ASCII."""
        return dict(line.split(": ", 1) for line in self.header_lines().decode().splitlines())

    def begin_nested_call(self) -> None:
        self.made_nested_call = True
        self._nested_calls += 1
        if self._nested_calls == 1:
            self.execution.notify(Delegating(True))

    def end_nested_call(self, *, failed: bool) -> None:
        self.nested_call_failed |= failed
        self._nested_calls -= 1
        if not (self._nested_calls or self.nested_call_failed):
            self.execution.notify(Delegating(False))

    def time_to_answer(self) -> float:
        """How long the call may wait and still leave time for an error to reach its caller."""
        return max(self.deadline - time.monotonic() - min(_TRANSIT_SECONDS, self.call.time_left / 4), 0)

    def sending(self) -> None:
        """Marks the point after which the work may run."""
        if self.execution.reply or self.execution.expired:
            # A library swallowed the cancellation, and the caller may have been told "not started".
            raise asyncio.CancelledError
        self.execution.sent = True
        self.execution.outlives_caller = self.capability.unsafe
