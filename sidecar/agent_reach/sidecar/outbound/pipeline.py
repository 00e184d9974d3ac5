"""The calling half of a call."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from agent_reach._servers.model.record import Routed
from agent_reach.errors import ConfirmationRequired, InvalidPayload, ReachError
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.base.ids import digest, new_id
from agent_reach.sidecar.context.accounts import Accounts
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.context.chain import new_call
from agent_reach.sidecar.context.conversation import continued
from agent_reach.sidecar.context.deadline import Deadline
from agent_reach.sidecar.idempotency.sticky_targets import StickyTargets
from agent_reach.sidecar.link.messages import Call, Reply
from agent_reach.sidecar.link.peers import Peers
from agent_reach.sidecar.outbound.arguments import Prepared, prepare
from agent_reach.sidecar.outbound.broadcast import broadcast
from agent_reach.sidecar.outbound.delivery import Delivery
from agent_reach.sidecar.outbound.outgoing import Outgoing
from agent_reach.sidecar.outbound.resolve import Resolver
from agent_reach.sidecar.routing.choice import Choice
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.target import Payload, Target
from agent_reach.sidecar.telemetry.recorder import Recorder, reply_for


class Outbound:
    def __init__(
        self, resolver: Resolver, pins: StickyTargets, accounts: Accounts, peers: Peers, recorder: Recorder
    ) -> None:
        self._resolver, self._pins, self._accounts, self._peers = resolver, pins, accounts, peers
        self._recorder = recorder

    def call(
        self,
        origin: Caller,
        request: ReachRequest,
        content_type: bytes,
        body: bytes,
        target: Target | None = None,
    ) -> Awaitable[tuple[Delivery, Reply]]:
        """Gives the agent's reply, whatever its status. Raises the mesh's own errors.

        Every way in comes through here, inside `with origin:`. One that has found its `target` gives it.
        """
        if request.conversation:
            request, origin.conversation = continued(request)
        return self._recorded(
            Outgoing(origin, request, content_type, body, time.monotonic(), target), self._route
        )

    def resume(
        self, call: Call, namespace: str, agent: str, seconds_left: float, parent_span: str
    ) -> Awaitable[tuple[Delivery, Reply]]:
        """Makes one more attempt at a keyed call that an earlier process sent."""
        names = ReachRequest(agent=agent, capability=call.capability, namespace=namespace)
        target, now = self._resolver.named(call.caller_namespace, names)[0], time.monotonic()
        call.only_replay, call.attempt_id = seconds_left <= 0, new_id()
        deadline = Deadline(target, None, now + max(seconds_left, target.policy.timeout.connect), now)
        delivery = Delivery(self._peers, self._accounts, call, target, deadline)

        async def attempt(_: Outgoing) -> tuple[Delivery, Reply]:
            with self._accounts.reopened(call, target.policy, deadline.at):
                reply = await delivery.first_attempt(target.instances)
            if reply.code:
                raise reply.error()
            return delivery, reply

        origin = Caller.of_earlier(call, parent_span)
        return self._recorded(Outgoing(origin, names, b"", b"", now, target, delivery=delivery), attempt)

    async def _recorded(
        self, outgoing: Outgoing, work: Callable[[Outgoing], Awaitable[tuple[Delivery, Reply]]]
    ) -> tuple[Delivery, Reply]:
        try:
            delivery, reply = await work(outgoing)
        except BaseException as error:
            if not outgoing.branched:
                sent = bool(outgoing.delivery and outgoing.delivery.call.instance)
                self._recorder.outbound(outgoing, reply_for(error, may_have_run=sent))
            raise
        if reply.stream:
            reply.stream.ending.add_done_callback(lambda end: self._recorder.outbound(outgoing, end.result()))
        elif not outgoing.branched:
            self._recorder.outbound(outgoing, reply)
        return delivery, reply

    def _route(self, outgoing: Outgoing) -> Awaitable[tuple[Delivery, Reply]]:
        origin = outgoing.origin
        named = (
            [outgoing.target] if outgoing.target else self._resolver.named(origin.namespace, outgoing.request)
        )
        if len(named) == 1 and not (
            origin.idempotency_key or outgoing.request.query or origin.has_attachments
        ):
            return self._deliver(outgoing, named[0])
        return self._choose_and_deliver(outgoing, named)

    async def _choose_and_deliver(
        self, outgoing: Outgoing, named: Sequence[Target]
    ) -> tuple[Delivery, Reply]:
        """Only words and keys can make a call wait on the control plane."""
        origin, request = outgoing.origin, outgoing.request
        if len(named) == 1 and not request.query:
            chosen: Choice | list[Choice] = Choice(named[0])
        else:
            resolution = await self._resolver.decide(origin, request, named)
            if resolution.answer is not None:
                outgoing.routed = Routed(time.monotonic() - outgoing.began, resolution.decision)
                outgoing.routing_usage = resolution.decision.usage
                answer = resolution.answer
                origin.may_differ_on_repeat = answer.HasField("verdict") or not answer.complete
            chosen = self._resolver.choose(origin, request, named, resolution)
        if isinstance(chosen, list):
            return await self._broadcast(outgoing, await self._branches(outgoing, chosen))
        if origin.idempotency_key:
            chosen = await self._pinned(outgoing, chosen)
        outgoing.target = chosen.target
        outgoing.body, outgoing.filled = await prepare(origin, request, chosen, outgoing.body)
        return await self._deliver_and_learn(outgoing, chosen)

    async def _pinned(self, outgoing: Outgoing, choice: Choice) -> Choice:
        """The choice that the first call with this key made."""

        async def check() -> None:
            prepared = await prepare(outgoing.origin, outgoing.request, choice, outgoing.body)
            await choice.target.accepting(prepared.body, outgoing.content_type)

        first = await self._pins.first_target(outgoing.origin, outgoing.request, choice.target, check)
        if first.capability == choice.target.capability:
            return choice._replace(target=first)
        return choice._replace(target=first, labelled=False, verdict=None)

    async def _branches(self, outgoing: Outgoing, choices: list[Choice]) -> list[tuple[Choice, Prepared]]:
        """Those that may be asked. None answers in place of a best fit that is held or lacks arguments."""
        branches = []
        for choice in choices:
            try:
                prepared = await prepare(outgoing.origin, outgoing.request, choice, outgoing.body)
                branches.append((choice, prepared))
            except (InvalidPayload, ConfirmationRequired):
                if choice is choices[0] and choice.fits:
                    raise
        if not branches:
            assert choices[0].decision
            raise self._resolver.refusal(choices[0].decision)
        return branches

    async def _broadcast(
        self, outgoing: Outgoing, branches: list[tuple[Choice, Prepared]]
    ) -> tuple[Delivery, Reply]:
        """The branches share one chain and one account, as they would under an agent."""
        choices = [choice for choice, _ in branches]
        origin, request, first = outgoing.origin, outgoing.request, choices[0].target
        trunk = new_call(origin, request, first, None, b"", b"")
        inherited, own = trunk.accounts, not trunk.accounts or request.token_budget is not None
        account, running = None, len(choices)
        if own:
            expires = time.monotonic() + first.policy.timeout.chain_total
            account = self._accounts.open(
                trunk, first.policy, request.token_budget, expires, outgoing.routing_tokens, calls=0
            )

        async def deliver(one: Outgoing, choice: Choice) -> tuple[Delivery, Reply]:
            nonlocal running
            try:
                return await self._deliver_and_learn(one, choice, trunk)
            finally:
                running -= 1
                if not running:  # the last to end speaks for the chain
                    one.account = account

        def branch(choice: Choice) -> Awaitable[tuple[Delivery, Reply]]:
            one = msgspec.structs.replace(
                outgoing, branched=False, routed=outgoing.routed if choice is choices[0] else None
            )
            one.body, one.filled = next(prepared for other, prepared in branches if other is choice)
            return self._recorded(one, functools.partial(deliver, choice=choice))

        outgoing.branched = True
        try:
            delivery, reply = await broadcast(choices, branch)
        finally:
            self._accounts.settle(trunk.accounts[: len(trunk.accounts) - len(inherited)], 0, ended=True)
        origin.succeeded = reply.ok
        return delivery, reply

    async def _deliver_and_learn(
        self, outgoing: Outgoing, choice: Choice, trunk: Call | None = None
    ) -> tuple[Delivery, Reply]:
        delivery, reply = await self._deliver(outgoing, choice.target, choice.score, trunk)
        if choice.sketch is not None and reply.outcome == "finished" and not reply.replayed:
            choice.target.record.add(choice.sketch, succeeded=reply.ok)
        return delivery, reply

    async def _deliver(
        self, outgoing: Outgoing, target: Target, score: float | None = None, trunk: Call | None = None
    ) -> tuple[Delivery, Reply]:
        origin, request, outgoing.target = outgoing.origin, outgoing.request, target

        # Validate and check the chain before charging, so that a refused call costs nothing.
        if origin.native and not outgoing.body:
            instances, changed = target.instances, None
        else:
            instances, changed = await target.accepting(outgoing.body, outgoing.content_type)
        call = new_call(origin, request, target, score, outgoing.content_type, outgoing.body)
        payloads = _payloads(outgoing, instances, changed) if changed else None
        if payloads:
            call.body, call.content_type = min(payloads.values())
            instances = _allowed(call, payloads)
        if outgoing.filled and call.idempotency_key and target.policy.routing.llm:
            call.words_digest = digest(request.query or "")  # a model may fill a repeat differently
        if trunk:
            call.lifecycle_id, call.accounts, call.wants_stream = trunk.lifecycle_id, trunk.accounts, False
        own_deadline = outgoing.began + request.timeout if request.timeout else None
        deadline = Deadline(target, origin.parent, own_deadline, time.monotonic(), bool(origin.detach))
        if call.accounts:
            await self._accounts.charge(call.accounts, target.policy.timeout.connect)

        # Retries sit inside the charge: they are one call to the chain.
        delivery = outgoing.delivery = Delivery(self._peers, self._accounts, call, target, deadline)
        delivery.payloads, reply = payloads, None
        delivery.filled, delivery.routing_usage = outgoing.filled, outgoing.routing_usage
        try:
            if not call.accounts or (request.token_budget is not None and not trunk):
                outgoing.account = self._accounts.open(
                    call, target.policy, request.token_budget, deadline.at, outgoing.routing_tokens
                )
            if origin.detach:
                await origin.detach(call, target, deadline.at - time.monotonic(), outgoing.filled)
            reply = await delivery.first_attempt(instances)
            if not reply.ok:
                current = functools.partial(self._instances_now, outgoing, delivery)
                reply = await delivery.retry(reply, current, outgoing.began)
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

    async def _instances_now(self, outgoing: Outgoing, delivery: Delivery) -> list[Instance]:
        """Replicas may have come or gone since the call was routed."""
        try:
            current = self._resolver.current(outgoing.origin, outgoing.request, delivery.target)
            if current.repeatable < delivery.target.repeatable:
                return []
            if outgoing.origin.native and not outgoing.body:
                return current.instances
            accepted = await current.accepting(outgoing.body, outgoing.content_type)
        except ReachError:
            return []
        delivery.payloads = _payloads(outgoing, *accepted)
        return _allowed(delivery.call, delivery.payloads)

    def _end_stream(self, delivery: Delivery, ending: asyncio.Future[Reply]) -> None:
        delivery.instance.inflight -= 1
        tokens = delivery.tokens + ending.result().input_tokens + ending.result().output_tokens
        self._accounts.settle(delivery.call.accounts, tokens, ended=not delivery.may_be_running)


def _payloads(
    outgoing: Outgoing, instances: list[Instance], changed: dict[Instance, Payload]
) -> dict[Instance, Payload]:
    return {one: changed.get(one, (outgoing.body, outgoing.content_type)) for one in instances}


def _allowed(call: Call, payloads: dict[Instance, Payload]) -> list[Instance]:
    """A key stands for one payload, so a keyed call keeps to the replicas that get the same one."""
    return [one for one, (body, _) in payloads.items() if not call.idempotency_key or body == call.body]
