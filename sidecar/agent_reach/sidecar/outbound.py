"""The calling half of a call."""

from __future__ import annotations

import asyncio
import functools
import time

from agent_reach.errors import ReachError
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.accounts import Accounts
from agent_reach.sidecar.chain import new_call
from agent_reach.sidecar.deadline import Deadline
from agent_reach.sidecar.delivery import Delivery
from agent_reach.sidecar.heavy import parse_with
from agent_reach.sidecar.instance import Instance
from agent_reach.sidecar.keys.pins import Pins
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.link.peers import Peers
from agent_reach.sidecar.origin import Origin
from agent_reach.sidecar.redact import redact
from agent_reach.sidecar.resolve import Resolver
from agent_reach.sidecar.target import Target


class Outbound:
    def __init__(self, resolver: Resolver, pins: Pins, accounts: Accounts, peers: Peers) -> None:
        self._resolver, self._pins, self._accounts, self._peers = resolver, pins, accounts, peers

    async def call(
        self, origin: Origin, request: ReachRequest, content_type: bytes, body: bytes
    ) -> tuple[Delivery, Reply]:
        """Returns the agent's reply, whatever its status. Raises the mesh's own errors."""
        now = time.monotonic()
        own_deadline = now + request.timeout if request.timeout else None

        # Resolve. Only words and keys can make it wait on the control plane.
        named = self._resolver.named(origin.namespace, request)
        if len(named) == 1:
            target, score = named[0], None
        else:
            target, score = await self._resolver.choose(origin, request, named)
            now = time.monotonic()
        if origin.idempotency_key:
            target = await self._pins.first_target(origin, request, target)
            now = time.monotonic()

        # Validate and check the chain before charging, so that a refused call costs nothing.
        instances = await target.accepting(body)
        call = new_call(origin, request, target, score, content_type, body)
        if target.payload_redactions:
            call.body = await parse_with(redact, body, target.payload_redactions)
        deadline = Deadline(target, origin.parent, own_deadline, now)
        if call.accounts:
            await self._accounts.charge(call.accounts, target.policy.timeout.connect)

        # Retries sit inside the charge: they are one call to the chain.
        delivery = Delivery(self._peers, self._accounts, call, target, deadline)
        reply = None
        try:
            if not call.accounts or request.token_budget is not None:
                self._accounts.open(call, target.policy, request.token_budget, deadline.at)
            reply = await delivery.first_attempt(instances)
            if not reply.ok:
                current = functools.partial(self._instances_now, origin, request, target, body)
                reply = await delivery.retry(reply, current)
        finally:
            if reply and reply.stream:
                delivery.instance.inflight += 1
                reply.stream.ending.add_done_callback(functools.partial(self._end_stream, delivery))
            else:
                self._accounts.settle(call.accounts, delivery.tokens, ended=not delivery.may_be_running)
        if reply.code:
            raise reply.error()
        origin.succeeded = reply.ok
        return delivery, reply

    async def _instances_now(
        self, origin: Origin, request: ReachRequest, target: Target, body: bytes
    ) -> list[Instance]:
        """Replicas may have come or gone since the call was routed."""
        try:
            current = self._resolver.current(origin, request, target)
            return await current.accepting(body) if current.repeatable >= target.repeatable else []
        except ReachError:
            return []

    def _end_stream(self, delivery: Delivery, ending: asyncio.Future[Reply]) -> None:
        delivery.instance.inflight -= 1
        tokens = delivery.tokens + ending.result().input_tokens + ending.result().output_tokens
        self._accounts.settle(delivery.call.accounts, tokens, ended=not delivery.may_be_running)
