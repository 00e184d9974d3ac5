"""A call on its way out: what the caller gave, and how far it has got."""

from __future__ import annotations

import msgspec

from agent_reach.model.call import ReachRequest
from agent_reach.model.record import Routed
from agent_reach.sidecar.delivery import Delivery
from agent_reach.sidecar.ledger import Account
from agent_reach.sidecar.origin import Origin
from agent_reach.sidecar.target import Target


class Outgoing(msgspec.Struct, gc=False):
    origin: Origin
    request: ReachRequest
    content_type: bytes
    body: bytes
    began: float  # on the monotonic clock
    target: Target | None = None
    routed: Routed | None = None
    delivery: Delivery | None = None
    branched: bool = False  # it became a broadcast, whose branches have their own records
    account: Account | None = None  # the one that this call opened
