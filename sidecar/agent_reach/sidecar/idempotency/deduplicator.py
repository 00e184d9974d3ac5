"""Runs a keyed call once, at the target's sidecar, and answers its repeats."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable

import msgspec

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
from agent_reach.sidecar.link.caller import LinkLost
from agent_reach.sidecar.link.messages import Fetch, Proxied, Reply
from agent_reach.sidecar.link.peers import Peers
from agent_reach.v1.claims_pb2 import Claim, ClaimId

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


class Deduplicator:
    peers: Peers

    def __init__(self, claims: Claims, results: TtlStore) -> None:
        self._claims, self._results = claims, results
        # By nonce, from before the claim is asked for until its result is stored.
        self._running: dict[str, asyncio.Event] = {}

    async def once(self, visit: InboundCall, run: Callable[[], Awaitable[Reply]]) -> Reply:
        """Calls `run` unless this key has been used, and then gives that call's result."""
        call, agent, unsafe = visit.call, visit.offer.agent, visit.offer.unsafe
        scope = call.caller_namespace, call.caller, call.capability, call.idempotency_key
        claim, user = claim_id(agent.namespace, agent.name, *scope), context_of(call).user or ""
        asked = call.words_digest.encode() or call.body
        payload_digest = await parse_with(_payload_digest, asked, user, call.conversation, call.proxied)
        if stored := await self._results.get(_name(claim.namespace, claim.agent, claim.key), _Result):
            _check_same(stored.payload_digest, payload_digest)
            return _replay(stored)
        if not unsafe and not self._claims.seem_available:
            return await run()

        self._running[claim.nonce] = ended = asyncio.Event()
        may_hold, spent = True, False
        try:
            try:
                if earlier := await self._acquire(visit, claim, payload_digest):
                    may_hold = False
                    return earlier
            except (KeyReused, InProgress):
                may_hold = False
                raise
            except ReachError:
                if unsafe:
                    raise
                return await run()  # a second run does no harm, so it need not wait for the store
            reply = await run()
            # Work that is safe to repeat keeps only a success, so that a failure can be retried.
            spent = reply.outcome != "not_started" if unsafe else reply.ok and not visit.execution.streaming
            if spent:
                await self._keep(visit, claim, payload_digest, reply)
            return reply
        except BaseException:
            spent = spent or (unsafe and visit.execution.sent)
            raise
        finally:
            if may_hold and not spent:
                self._claims.abandon(claim)
            del self._running[claim.nonce]
            ended.set()

    async def answer(self, peer: SidecarIdentity, fetch: Fetch) -> Reply:
        """Says what became of a claim that this sidecar holds. `not_started` frees it."""
        if not peer.may_host(fetch.namespace, fetch.agent):
            return Reply.of(Forbidden("Only a sidecar that may host the agent can fetch its results."))
        if running := self._running.get(fetch.nonce):
            try:
                await asyncio.wait_for(running.wait(), fetch.wait)
            except TimeoutError:
                return Reply.of(InProgress("The first call with this key is still running. Ask again later."))
        if self._claims.was_abandoned(fetch.nonce):
            return Reply(outcome="not_started")
        stored = await self._results.get(_name(fetch.namespace, fetch.agent, fetch.key), _Result)
        return _replay(stored) if stored else Reply(outcome="unknown")

    async def _acquire(self, visit: InboundCall, claim: ClaimId, payload_digest: str) -> Reply | None:
        """None once the claim is this call's. Otherwise the first call's result, or an error."""
        replaces = ""
        for _ in range(_MAX_TAKEOVERS):
            held = await self._claims.acquire(claim, payload_digest, replaces=replaces)
            if held.nonce == claim.nonce:
                return None
            # With another payload there is nothing to wait for, but the key may yet be free.
            wait = visit.time_to_answer() if held.subject == payload_digest else 0
            reply = await self._fetch(
                visit, held, Fetch(claim.namespace, claim.agent, claim.key, held.nonce, wait)
            )
            if reply.replayed or reply.code or reply.outcome != "not_started":
                _check_same(held.subject, payload_digest)
                if reply.replayed:
                    return reply
                raise reply.error() if reply.code else _no_result(held)
            replaces = held.nonce
        raise Unavailable("Other calls with this key keep starting and giving up. Try again.")

    async def _fetch(self, visit: InboundCall, held: Claim, fetch: Fetch) -> Reply:
        peers, owner = self.peers, held.sidecar_id
        connect = min(visit.offer.policy.timeout.connect, visit.time_to_answer())
        try:
            link = peers.ready(owner) or await peers.connect(owner, held.sidecar_address, connect)
            return await link.request(fetch, 0, max(visit.deadline, time.monotonic()))
        except (LinkLost, TimeoutError, ReachError):
            return Reply(outcome="unknown")

    async def _keep(self, visit: InboundCall, claim: ClaimId, payload_digest: str, reply: Reply) -> None:
        writes: list[Awaitable[object]] = [self._claims.finish(claim)] if reply.outcome == "finished" else []
        if not visit.execution.streaming:
            result = _Result(
                payload_digest=payload_digest,
                message_id=visit.call.message_id,
                instance=visit.offer.agent.agent_id,
                status=reply.status,
                content_type=reply.content_type,
                body=reply.body,
                outcome=reply.outcome,
                code=reply.code,
                input_tokens=reply.input_tokens,
                output_tokens=reply.output_tokens,
                headers=reply.headers,
                conversation=reply.conversation,
                input_required=reply.input_required,
            )
            writes.append(self._results.put(_name(claim.namespace, claim.agent, claim.key), result))
        await asyncio.gather(*writes)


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
    return Reply(
        stored.status,
        stored.content_type,
        stored.body,
        stored.outcome,
        stored.code,
        final=True,
        input_tokens=stored.input_tokens,
        output_tokens=stored.output_tokens,
        headers=stored.headers,
        conversation=stored.conversation,
        input_required=stored.input_required,
        replayed=(stored.message_id, stored.instance),
    )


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
