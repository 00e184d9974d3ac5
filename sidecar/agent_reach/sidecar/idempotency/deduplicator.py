"""Runs a keyed call once, at the target's sidecar, and answers its repeats."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable

import msgspec

from agent_reach._servers.daemon.waiting import wait_for_event
from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import (
    Forbidden,
    InProgress,
    KeyReused,
    Outcome,
    OutcomeUnknown,
    ReachError,
    ResultUnavailable,
    Unavailable,
)
from agent_reach.sidecar.base.ids import digest
from agent_reach.sidecar.base.ttl_store import TtlStore
from agent_reach.sidecar.base.worker_pool import parse_with
from agent_reach.sidecar.context.chain import context_of
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.idempotency.claims import Claims, claim_id
from agent_reach.sidecar.link.client import LinkLost
from agent_reach.sidecar.link.messages import Fetch, Proxied, Reply
from agent_reach.sidecar.link.peers import Peers
from agent_reach.v1.claims_pb2 import Claim

_MAX_TAKEOVERS = 5
_decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class _Result(msgspec.Struct, kw_only=True):
    """What is replayed. Losing one is safe, since the claim still stops a second run."""

    payload_digest: str
    message_id: str
    instance: str
    status: int
    content_type: bytes
    body: bytes
    outcome: Outcome
    code: str
    input_tokens: int
    output_tokens: int
    headers: list[tuple[bytes, bytes]] | None = None
    conversation: str = ""
    input_required: bool = False


_REPLY_FIELDS = set(_Result.__struct_fields__) & set(Reply.__struct_fields__)


class Deduplicator:
    """What all keyed calls at this sidecar share."""

    peers: Peers

    def __init__(self, claims: Claims, results: TtlStore) -> None:
        self.claims, self.results = claims, results
        # By nonce, from before the claim is asked for until its result is stored.
        self.running: dict[str, asyncio.Event] = {}

    async def answer(self, peer: SidecarIdentity, fetch: Fetch) -> Reply:
        """Says what became of a claim that this sidecar holds. `not_started` frees it."""
        if not peer.may_host(fetch.namespace, fetch.agent):
            return Reply.of(Forbidden("Only a sidecar that may host the agent can fetch its results."))
        if (ended := self.running.get(fetch.nonce)) and not await wait_for_event(ended, fetch.wait):
            return Reply.of(InProgress("The first call with this key is still running. Ask again later."))
        if self.claims.was_abandoned(fetch.nonce):
            return Reply(outcome="not_started")
        stored = await self.results.get(_name(fetch.namespace, fetch.agent, fetch.key), _Result)
        return _replay(stored) if stored else Reply(outcome="unknown")


class KeyedCall:
    """One call with an idempotency key: `claim`, then `store` if a reply came, and always `release`."""

    def __init__(self, deduplicator: Deduplicator, inbound: InboundCall) -> None:
        call, agent = inbound.call, inbound.capability.agent
        scope = call.caller_namespace, call.caller, call.capability, call.idempotency_key
        self._shared, self._inbound = deduplicator, inbound
        self._claim = claim = claim_id(agent.namespace, agent.name, *scope)
        self._name = _name(claim.namespace, claim.agent, claim.key)
        self._holds = self._may_hold = False  # a request for the claim can fail and still have landed
        self._spent: bool | None = None  # whether the key is used up; None until there is a reply

    async def claim(self) -> Reply | None:
        """The first call's result if the key has been used. None if this call is to run."""
        shared, call, unsafe = self._shared, self._inbound.call, self._inbound.capability.unsafe
        asked, user = call.query_digest.encode() or call.body, context_of(call).user or ""
        self._digest = await parse_with(_payload_digest, asked, user, call.conversation, call.proxied)
        if stored := await shared.results.get(self._name, _Result):
            _check_same(stored.payload_digest, self._digest)
            return _replay(stored)
        if not unsafe and not shared.claims.seem_available:
            return None
        shared.running[self._claim.nonce], self._may_hold = asyncio.Event(), True
        try:
            earlier = await self._acquire()
        except (KeyReused, InProgress):
            self._may_hold = False
            raise
        except ReachError:
            if unsafe:
                raise
            return None  # a second run does no harm, so it need not wait for the store
        self._holds = self._may_hold = earlier is None
        return earlier

    async def store(self, reply: Reply) -> None:
        if not self._holds:
            return
        inbound, streamed = self._inbound, self._inbound.execution.streaming
        # Work that is safe to repeat keeps only a success, so that a failure can be retried.
        self._spent = (
            reply.outcome != "not_started" if inbound.capability.unsafe else reply.ok and not streamed
        )
        if not self._spent:
            return
        writes: list[Awaitable[object]] = []
        if reply.outcome == "finished":
            writes.append(self._shared.claims.finish(self._claim))
        if not streamed:
            result = _Result(
                payload_digest=self._digest,
                message_id=inbound.call.message_id,
                instance=inbound.capability.agent.agent_id,
                **{field: getattr(reply, field) for field in _REPLY_FIELDS},
            )
            writes.append(self._shared.results.put(self._name, result))
        await asyncio.gather(*writes)

    def release(self) -> None:
        """Frees the key unless it is used up, and wakes the repeats that wait for this call."""
        if self._spent is None:
            self._spent = self._inbound.capability.unsafe and self._inbound.execution.sent
        if self._may_hold and not self._spent:
            self._shared.claims.abandon(self._claim)
        if ended := self._shared.running.pop(self._claim.nonce, None):
            ended.set()

    async def _acquire(self) -> Reply | None:
        """None once the claim is this call's. Otherwise the first call's result, or an error."""
        claim, replaces = self._claim, ""
        for _ in range(_MAX_TAKEOVERS):
            held = await self._shared.claims.acquire(claim, self._digest, replaces=replaces)
            if held.nonce == claim.nonce:
                return None
            reply = await self._ask_holder(held)
            if reply.replayed or reply.code or reply.outcome != "not_started":
                _check_same(held.subject, self._digest)
                if reply.replayed:
                    return reply
                raise reply.error() if reply.code else _no_result(held)
            replaces = held.nonce
        raise Unavailable("Other calls with this key keep starting and giving up. Try again.")

    async def _ask_holder(self, held: Claim) -> Reply:
        inbound, claim, time_left = self._inbound, self._claim, self._inbound.time_to_answer()
        # With another payload there is nothing to wait for, but the key may yet be free.
        wait = time_left if held.subject == self._digest else 0
        fetch = Fetch(claim.namespace, claim.agent, claim.key, held.nonce, wait)
        connect = min(inbound.capability.policy.timeout.connect, time_left)
        deadline = max(inbound.deadline, time.monotonic())
        try:
            return await self._shared.peers.request(
                held.sidecar_id, held.sidecar_address, fetch, connect, deadline
            )
        except (LinkLost, TimeoutError, ReachError):
            return Reply(outcome="unknown")


def _name(namespace: str, agent: str, key: str) -> str:
    return f"{namespace}/{agent}/{key}"


def _payload_digest(body: bytes, user: str, conversation: str, proxied: Proxied | None) -> str:
    """Spacing and the order of keys do not make another payload. Another user does."""
    with contextlib.suppress(ValueError, RecursionError):
        body = _encode_sorted(_decode_exactly(body))
    place = (proxied.method + proxied.target).decode("latin-1") if proxied else ""
    return digest(hashlib.sha256(body).hexdigest(), user, conversation, place)


def _check_same(first: str, payload_digest: str) -> None:
    if first != payload_digest:
        raise KeyReused(
            "This Idempotency-Key was used with another payload or user. Use a new key for new work."
        )


def _replay(stored: _Result) -> Reply:
    fields = {field: getattr(stored, field) for field in _REPLY_FIELDS}
    return Reply(**fields, final=True, replayed=(stored.message_id, stored.instance))


def _no_result(held: Claim) -> ReachError:
    if held.finished:
        return ResultUnavailable(
            "The work for this key finished, but its result was a stream, or is on a sidecar that no longer "
            "has it or cannot be reached. It will not run again: look the result up at the agent."
        )
    return OutcomeUnknown(
        "The first call with this key was started, and the sidecar that ran it cannot say how it ended. "
        "It will not run again: check whether the work was done."
    )
