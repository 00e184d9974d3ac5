"""The record of one side of a call. All telemetry is made from it, and it holds no payload or query."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from agent_reach.errors import Outcome
from agent_reach.model.call import Decision


class Attempt(Struct, gc=False):
    instance: str
    offset: float  # seconds after the call began
    seconds: float
    code: str
    id: str = ""  # empty where it is the task's id


class Routed(Struct, gc=False):
    """How words chose the target."""

    seconds: float
    decision: Decision


class CallRecord(Struct, gc=False):
    side: Literal["outbound", "inbound"]
    started: float  # Unix seconds
    seconds: float
    trace_id: str
    caller_namespace: str
    caller: str  # empty where it is a sidecar's scope
    # These three are empty for a call that found no target, so a caller cannot make up values for them.
    namespace: str
    agent: str
    capability: str
    code: str  # `ok`, `cancelled`, or an error's code
    status: int
    outcome: Outcome
    input_tokens: int = 0
    output_tokens: int = 0
    replayed: bool = False
    instance: str = ""
    task_id: str = ""  # the message id; empty if the call was refused before it had one
    parent_task_id: str | None = None
    lifecycle_id: str = ""
    score: float | None = None
    queue_seconds: float = 0  # inbound
    failed_attempts: list[Attempt] | None = None  # outbound: those that were followed by another
    routed: Routed | None = None  # outbound
    trace_flags: str = "00"
    attempt_id: str = ""  # of the first attempt, or inbound of this one; empty where it is `task_id`
    parent_span: str = ""  # outbound: the span that the call was made in
    sent: float | None = None  # outbound: seconds until the first attempt began, if one did
    last_attempt: Attempt | None = None  # outbound: the one after `failed_attempts`; no code if cut short
    # Outbound, at a chain's root: what the whole chain had used when this call ended.
    chain_calls: int = 0
    chain_tokens: int = 0

    def attempts(self) -> list[Attempt]:
        """All of an outbound call's, in order. The last one lasts as long as the call, stream and all."""
        if self.sent is None:
            return []
        last = self.last_attempt or Attempt(self.instance, self.sent, 0, "", self.attempt_id)
        ended = Attempt(
            last.instance, last.offset, self.seconds - last.offset, last.code or self.code, last.id
        )
        return [*(self.failed_attempts or ()), ended]
