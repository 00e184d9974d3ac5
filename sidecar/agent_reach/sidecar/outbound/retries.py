"""The retry loop: pick an instance, pass its breaker, send, and decide what a failure allows."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import msgspec

from agent_reach._servers.model.record import Attempt
from agent_reach.errors import CircuitOpen, OutcomeUnknown, ReachError
from agent_reach.sidecar.base.ids import new_id
from agent_reach.sidecar.context.accounts import Accounts
from agent_reach.sidecar.context.deadline import Deadline, timed_out
from agent_reach.sidecar.link.client import LinkLost, TimedOutDelegating
from agent_reach.sidecar.link.messages import Call, QueryStatus, Reply
from agent_reach.sidecar.link.peers import Peers
from agent_reach.sidecar.routing import balancer
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.retry import backoff, may_retry
from agent_reach.sidecar.routing.target import Payload, Target
from agent_reach.sidecar.telemetry.recorder import code_of

_STATUS_QUERY_PAUSES = (0, 0.1, 0.5, 1)


class Delivery(msgspec.Struct, gc=False):
    """One call's attempts."""

    peers: Peers
    accounts: Accounts
    call: Call
    target: Target
    deadline: Deadline
    instances: list[Instance]  # those that the first attempt may use
    payloads: dict[Instance, Payload] | None = None  # set where replicas may get different ones
    instance: Instance = None  # type: ignore[assignment]  # the one that replied, set by the first attempt
    sent_at: float = 0
    tokens: int = 0
    may_be_running: bool = False
    failed_attempts: list[Attempt] | None = None
    last_attempt: Attempt | None = None  # if there was more than one
    ended_at: float = 0  # of the latest attempt

    def first_attempt(self) -> Awaitable[Reply]:
        now = time.monotonic()
        instance = balancer.pick(self.instances, (), now)
        if instance is None:
            raise self._circuit_open(now)
        self.instance, self.sent_at = instance, now
        self.target.retries.calls += 1
        return self._attempt(instance, self.call, now)

    async def retry(
        self, reply: Reply, current: Callable[[], Awaitable[list[Instance]]], began: float
    ) -> Reply:
        """The first success, or else the failure that says most about whether the work ran."""
        target, settings, best = self.target, self.target.policy.retry_policy, reply
        tried, call, started = [self.instance], self.call, self.sent_at
        while len(tried) < settings.max_attempts and may_retry(
            reply, repeatable=target.repeatable, settings=settings
        ):
            instance, now = balancer.pick(await current(), tried, time.monotonic()), time.monotonic()
            pause = backoff(len(tried), reply, settings) if instance in tried else 0
            if instance is None or pause is None or now + pause >= self.deadline.at:
                break
            # Taking work that never started to another instance adds no load, so it is free.
            if (instance in tried or reply.outcome != "not_started") and not target.retries.withdraw(now):
                break
            if pause:
                await asyncio.sleep(pause)
                instance, now = balancer.pick(await current(), tried, time.monotonic()), time.monotonic()
                if instance is None:
                    break
            took = self.ended_at - started
            failed = Attempt(tried[-1].agent.agent_id, started - began, took, code_of(reply), call.attempt_id)
            self.failed_attempts = [*(self.failed_attempts or ()), failed]
            tried.append(instance)
            call = msgspec.structs.replace(self.call, attempt_id=new_id())
            self.last_attempt = Attempt(instance.agent.agent_id, now - began, 0, "", call.attempt_id)
            reply, started = await self._attempt(instance, call, now), now
            if not reply.stream:
                self.last_attempt.code = code_of(reply)
            if reply.outcome != "not_started" or best.outcome == "not_started":
                best, self.instance = reply, instance
            if reply.ok:
                break
        return best

    def settle(self) -> None:
        """Tells the chain's accounts what the attempts spent."""
        self.accounts.settle(self.call.accounts, self.tokens, ended=not self.may_be_running)

    async def _attempt(self, instance: Instance, call: Call, started: float) -> Reply:
        target, breaker = self.target, instance.breaker
        probe = breaker.begin()
        instance.inflight += 1
        failed = None
        try:
            reply = await self._send(instance, call, started)
            if reply.status < 300 or reply.faulty:
                failed = reply.faulty
        finally:
            self.ended_at = now = time.monotonic()
            instance.inflight -= 1
            breaker.end(probe=probe, failed=failed, settings=target.policy.circuit_breaker, now=now)
        if failed is not None:
            instance.history.record(failed=failed, seconds=now - started, now=now)
        if not reply.replayed:
            self.tokens += reply.input_tokens + reply.output_tokens
        return reply

    async def _send(self, instance: Instance, call: Call, now: float) -> Reply:
        target = self.target
        link = self.peers.ready(instance.sidecar_id)
        if link is None:
            connect = target.policy.timeout.connect
            allowed = min(connect, self.deadline.at - now)
            try:
                link = await self.peers.connect(instance.sidecar_id, instance.address, allowed)
            except ReachError as error:
                if time.monotonic() < self.deadline.at - 0.002:
                    return Reply.of(error, faulty=True)
            now = time.monotonic()
        call.instance = instance.key
        if self.payloads:
            call.body, call.content_type = self.payloads[instance]
        self.deadline.stamp(call, now)
        if link is None or call.time_left <= 0:
            return Reply.of(timed_out(target, call.limit, 0, "not_started"))

        self.may_be_running = not target.repeatable  # other work is cancelled when its caller leaves
        late = self._settle_late if self.may_be_running else None
        try:
            try:
                reply = await link.request(
                    call, len(call.body) + len(call.context), now + call.time_left, late
                )
            except LinkLost as lost:
                return await self._query_status(instance, lost.query, now + call.time_left)
        except TimeoutError as error:
            # A caller's short deadline says nothing about the agent. A nested call has what its parent left.
            fair = target.process_timeout / 2 if call.limit == "process" else target.process_timeout
            faulty = call.time_left >= fair and not isinstance(error, TimedOutDelegating)
            return Reply.of(timed_out(target, call.limit, call.time_left, "unknown"), faulty=faulty)
        self.may_be_running = False
        return reply

    def _settle_late(self, reply: Reply) -> None:
        self.accounts.settle(self.call.accounts, reply.input_tokens + reply.output_tokens, ended=True)

    async def _query_status(self, instance: Instance, again: QueryStatus, deadline: float) -> Reply:
        """After a lost link, asks the process that was sent unsafe work how it ended. No other knows."""
        peers, connect = self.peers, self.target.policy.timeout.connect
        pauses = [] if self.target.repeatable else list(_STATUS_QUERY_PAUSES)
        while pauses and time.monotonic() + pauses[0] < deadline:
            await asyncio.sleep(pauses.pop(0))
            try:
                allowed = min(connect, deadline - time.monotonic())
                reply = await peers.request(
                    instance.sidecar_id, instance.address, again, allowed, deadline, self._settle_late
                )
            except (LinkLost, ReachError):
                continue
            self.may_be_running = False
            return reply
        lost = OutcomeUnknown(
            f"The link to the sidecar of `{self.target}` broke after the call was sent. "
            "Check whether the work was done before sending again."
        )
        return Reply.of(lost, faulty=True)

    def _circuit_open(self, now: float) -> CircuitOpen:
        wait = max(math.ceil(min(one.breaker.open_until for one in self.instances) - now), 1)
        return CircuitOpen(
            f"`{self.target.agent}` has been failing, so calls to it are paused. "
            f"Try again in {wait}s, and check its log.",
            retry_after=wait,
        )
