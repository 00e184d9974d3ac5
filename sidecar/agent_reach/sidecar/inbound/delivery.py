"""Gives a call to its agent's adapter, and reads what comes back."""

from __future__ import annotations

from agent_reach.errors import ReachError
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.inbound.replies import assign_blame, check_output, read_reply
from agent_reach.sidecar.inbound.streams import relay_stream
from agent_reach.sidecar.link.messages import Reply


async def deliver(hosted: HostedAgent, inbound: InboundCall, active: dict[str, InboundCall]) -> Reply:
    """The call is in `active` meanwhile, so that the agent can make nested calls with its handle."""
    active[inbound.handle], adapter = inbound, hosted.adapter
    adapter.running += 1
    try:
        reply = await adapter.deliver(inbound)
        hosted.health.answered = True
        if reply.stream:
            return await relay_stream(inbound, reply)
        read_reply(inbound, reply)
        output = inbound.capability.output
        if output and reply.ok and not (inbound.call.untouched or reply.input_required):
            return await check_output(inbound, reply, output)
        return reply
    except ReachError as error:
        hosted.health.probe_soon()
        reply = Reply.of(error, faulty=error.status >= 500)
        assign_blame(inbound, reply)
        return reply
    finally:
        adapter.running -= 1
        del active[inbound.handle]
