"""Takes a call that has its target through validation, the chain's account, and its attempts."""

from __future__ import annotations

import asyncio
import functools
import time

import msgspec

from agent_reach.errors import ReachError
from agent_reach.sidecar.base.ids import digest, new_id
from agent_reach.sidecar.context.accounts import Accounts
from agent_reach.sidecar.context.chain import new_call
from agent_reach.sidecar.context.deadline import Deadline
from agent_reach.sidecar.link.messages import Call, Reply
from agent_reach.sidecar.link.peers import Peers
from agent_reach.sidecar.outbound.call import OutboundCall
from agent_reach.sidecar.outbound.resolve import Resolver
from agent_reach.sidecar.outbound.result import Result
from agent_reach.sidecar.outbound.retries import Delivery
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.target import Payload, Target


class Sender(msgspec.Struct, frozen=True):
    resolver: Resolver
    accounts: Accounts
    peers: Peers

    async def prepare(self, call: OutboundCall, target: Target, trunk: Call | None = None) -> Delivery:
        """Checks and charges the call, which must then be sent, or its delivery settled.

        A branch of a broadcast takes its chain and accounts from `trunk`.
        """
        caller, options, request, call.target = call.caller, call.options, call.request, target
        if options.native and not call.body:
            instances, changed = target.instances, None
        else:
            instances, changed = await target.accepting(call.body, call.content_type)
        score = call.choice.score if call.choice else None
        message = new_call(caller, options, request, target, score, call.content_type, call.body)
        payloads = _payloads(call, instances, changed) if changed else None
        if payloads:
            message.body, message.content_type = min(payloads.values())
            instances = _allowed(message, payloads)
        if call.filled and message.idempotency_key and target.policy.routing.llm:
            message.query_digest = digest(request.query or "")  # a model may fill a repeat differently
        if trunk:
            message.lifecycle_id, message.accounts = trunk.lifecycle_id, trunk.accounts
            message.wants_stream = False
        own_deadline = call.began + request.timeout if request.timeout else None
        deadline = Deadline(target, caller.parent, own_deadline, time.monotonic(), options.is_task)

        if message.accounts:
            await self.accounts.charge(message.accounts, target.policy.timeout.connect)
        delivery = Delivery(self.peers, self.accounts, message, target, deadline, instances, payloads)
        call.delivery = delivery
        if not message.accounts or (request.token_budget is not None and not trunk):
            try:
                call.account = self.accounts.open(
                    message, target.policy, request.token_budget, deadline.at, call.routing_tokens
                )
            except ReachError:
                delivery.settle()
                raise
        return delivery

    async def send(self, call: OutboundCall, delivery: Delivery) -> Result:
        reply = None
        try:
            reply = await delivery.first_attempt()
            if not reply.ok:
                current = functools.partial(self._current_instances, call, delivery)
                reply = await delivery.retry(reply, current, call.began)
        finally:
            if reply and reply.stream:
                delivery.instance.inflight += 1
                reply.stream.ending.add_done_callback(functools.partial(_end_stream, delivery))
            else:
                delivery.settle()
        if reply.code:
            raise reply.error()
        choice = call.choice
        if choice and choice.sketch is not None and reply.outcome == "finished" and not reply.replayed:
            choice.target.track_record.add(choice.sketch, succeeded=reply.ok)
        return Result(call, delivery, reply)

    async def resend(self, call: OutboundCall, message: Call, target: Target, seconds_left: float) -> Result:
        """Makes one more attempt at a keyed call that an earlier process sent."""
        message.replay_only, message.attempt_id = seconds_left <= 0, new_id()
        until = call.began + max(seconds_left, target.policy.timeout.connect)
        deadline = Deadline(target, None, until, call.began, is_task=False)
        delivery = Delivery(self.peers, self.accounts, message, target, deadline, target.instances)
        call.delivery = delivery
        with self.accounts.reopened(message, target.policy, deadline.at):
            reply = await delivery.first_attempt()
        if reply.code:
            raise reply.error()
        return Result(call, delivery, reply)

    async def _current_instances(self, call: OutboundCall, delivery: Delivery) -> list[Instance]:
        """Replicas may have come or gone since the call was routed."""
        try:
            current = self.resolver.current(call, delivery.target)
            if current.repeatable < delivery.target.repeatable:
                return []
            if call.options.native and not call.body:
                return current.instances
            accepted = await current.accepting(call.body, call.content_type)
        except ReachError:
            return []
        delivery.payloads = _payloads(call, *accepted)
        return _allowed(delivery.call, delivery.payloads)


def _end_stream(delivery: Delivery, ending: asyncio.Future[Reply]) -> None:
    delivery.instance.inflight -= 1
    delivery.tokens += ending.result().input_tokens + ending.result().output_tokens
    delivery.settle()


def _payloads(
    call: OutboundCall, instances: list[Instance], changed: dict[Instance, Payload]
) -> dict[Instance, Payload]:
    return {one: changed.get(one, (call.body, call.content_type)) for one in instances}


def _allowed(message: Call, payloads: dict[Instance, Payload]) -> list[Instance]:
    """A key stands for one payload, so a keyed call keeps to the replicas that get the same one."""
    return [one for one, (body, _) in payloads.items() if not message.idempotency_key or body == message.body]
