"""A call on its way out: what the caller gave, and how far it has got."""

from __future__ import annotations

import msgspec

from agent_reach._servers.model.record import Routed
from agent_reach.model.call import ReachRequest, Usage
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.context.ledger import Account
from agent_reach.sidecar.outbound.delivery import Delivery
from agent_reach.sidecar.routing.target import Target


class Outgoing(msgspec.Struct, gc=False):
    origin: Caller
    request: ReachRequest
    content_type: bytes
    body: bytes
    began: float  # on the monotonic clock
    target: Target | None = None
    routed: Routed | None = None
    filled: bytes = b""  # the arguments, as the caller is shown them, if they came from its words
    routing_usage: Usage | None = None
    delivery: Delivery | None = None
    branched: bool = False  # it became a broadcast, whose branches have their own records
    account: Account | None = None  # the one that this call opened

    @property
    def routing_tokens(self) -> int:
        return self.routing_usage.input_tokens + self.routing_usage.output_tokens if self.routing_usage else 0
