"""One call inside the outbound pipeline. Nothing outside this package changes it."""

from __future__ import annotations

import time

import msgspec

from agent_reach._servers.model.record import Routed
from agent_reach.errors import ReachError
from agent_reach.model.call import ReachRequest, Usage
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.context.conversation import continued
from agent_reach.sidecar.context.ledger import Account
from agent_reach.sidecar.outbound.retries import Delivery
from agent_reach.sidecar.routing.choice import Choice
from agent_reach.sidecar.routing.target import Target


class OutboundCall(msgspec.Struct, gc=False):
    caller: Caller
    options: CallOptions
    request: ReachRequest
    content_type: bytes
    body: bytes
    began: float  # on the monotonic clock

    # The steps fill these in.
    target: Target | None = None
    choice: Choice | None = None  # None for a plain call by name
    routed: Routed | None = None
    routing_usage: Usage = Usage()
    may_differ_on_repeat: bool = False  # a model read its words, and may have read them otherwise before
    filled: bytes = b""  # the arguments, as the caller is shown them, if they came from its words
    branched: bool = False  # it became a broadcast, whose branches have their own records
    account: Account | None = None  # the one that this call opened
    delivery: Delivery | None = None

    @property
    def routing_tokens(self) -> int:
        return self.routing_usage.input_tokens + self.routing_usage.output_tokens

    def advised(self, error: ReachError) -> ReachError:
        """`Caller` gives this advice for a status from 500. A refusal needs it only if a model chose."""
        if self.may_differ_on_repeat and error.status < 500:
            self.caller.advise_keeping_key(error)
        return error


def begin_call(
    caller: Caller, options: CallOptions, request: ReachRequest, content_type: bytes, body: bytes
) -> OutboundCall:
    if request.conversation:
        request, state = continued(request)
        options = msgspec.structs.replace(options, conversation=state)
    return OutboundCall(caller, options, request, content_type, body, time.monotonic(), options.target)
