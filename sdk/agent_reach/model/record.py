"""What each half of a call records. All telemetry is made from it, and it holds no payload or query."""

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
