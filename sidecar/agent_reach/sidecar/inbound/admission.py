"""Gets a call one of its agent's slots. `with` on the limiter that is returned gives the slot back."""

from __future__ import annotations

import time

from agent_reach.errors import Overloaded, Unavailable
from agent_reach.sidecar.context.deadline import timed_out
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.hosting.concurrency_limiter import ConcurrencyLimiter
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent


def admit(hosted: HostedAgent, inbound: InboundCall) -> ConcurrencyLimiter | None:
    """Takes a free slot, or returns None if the call must wait. Raises if it may not start at all."""
    if hosted.health.check_problem:
        raise Unavailable(hosted.health.check_problem)
    if inbound.call.replay_only:
        raise timed_out(hosted.agent.name, inbound.call.limit, 0, "not_started")
    limiter = hosted.limiters[inbound.capability.limiter_key]
    return limiter if limiter.enter() else None


async def wait_for_slot(hosted: HostedAgent, inbound: InboundCall) -> ConcurrencyLimiter:
    call, capability = inbound.call, inbound.capability
    name, queue_wait = capability.agent.name, capability.policy.concurrency.queue_wait
    limiter = hosted.limiters[capability.limiter_key]
    time_left = inbound.time_to_answer()
    began = time.monotonic()
    try:
        if await limiter.wait(call.priority, min(queue_wait, time_left)):
            return limiter
    finally:
        inbound.queue_seconds = time.monotonic() - began
    if time_left < queue_wait:
        raise timed_out(name, call.limit, call.time_left, "not_started")
    raise Overloaded(
        f"`{name}` had no free slot within `concurrency.queue_wait` ({queue_wait}). "
        "Try again later, or add a replica.",
        limit="queue_wait",
    )
