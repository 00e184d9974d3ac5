"""The receiving half of a call."""

from __future__ import annotations

import asyncio
import functools
import logging
import time

from msgspec.structs import replace

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import Forbidden, InvalidRequest, Outcome, Overloaded, ReachError, Unavailable
from agent_reach.model.names import within
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.context.accounts import answer_for_account
from agent_reach.sidecar.context.chain import check_path
from agent_reach.sidecar.context.conversation import Signatures
from agent_reach.sidecar.context.deadline import timed_out
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.context.ledger import Ledger
from agent_reach.sidecar.hosting.hosted import HostedAgent, HostedCapability
from agent_reach.sidecar.idempotency.deduplicator import Deduplicator
from agent_reach.sidecar.inbound.replies import assign_blame, read_reply, redacted, relay_stream
from agent_reach.sidecar.link.execution import Execution
from agent_reach.sidecar.link.messages import AccountQuery, Call, Charge, Fetch, Reply, Settle
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.recorder import Recorder, reply_for

log = logging.getLogger(__name__)


class Inbound:
    def __init__(
        self,
        own_id: str,
        hosted: dict[str, HostedAgent],
        table: RouteTable,
        ledger: Ledger,
        keeper: Deduplicator,
        timers: Timers,
        recorder: Recorder,
        signatures: Signatures,
    ) -> None:
        self.visits: dict[str, InboundCall] = {}
        self.draining = False
        self._signatures = signatures
        self._own_id, self._hosted, self._timers = own_id, hosted, timers
        self._table, self._ledger, self._keeper, self._recorder = table, ledger, keeper, recorder

    async def serve(self, peer: SidecarIdentity, call: Call, execution: Execution) -> None:
        """Runs one call from a sidecar that the link has authenticated, and always answers it."""
        arrived = time.monotonic()
        # The caller enforces its own deadline. This one bounds work that goes on without it.
        self._timers.add(arrived + call.chain_left, execution, Execution.expire)
        try:
            reply = await self._run(peer, call, execution, arrived)
        except ReachError as error:
            reply = Reply.of(error)
        except asyncio.CancelledError:
            if not execution.expired:
                return
            outcome: Outcome = "unknown" if execution.sent else "not_started"
            reply = Reply.of(timed_out(call.instance, "chain_total", call.chain_left, outcome))
        except Exception:
            log.exception("A call to `%s` failed inside the sidecar", call.instance)
            reply = Reply.of(
                ReachError("An internal error in the agent's sidecar; see its log.", outcome="unknown")
            )
        finally:
            self._timers.cancel(execution)
        execution.finish(reply)

    async def fetch(self, peer: SidecarIdentity, fetch: Fetch, execution: Execution) -> None:
        execution.finish(await self._keeper.answer(peer, fetch))

    def shows(self, peer: SidecarIdentity, key: str) -> bool:
        """Whether any caller behind that sidecar may use the instance, and so may know of it."""
        agent, policy = self._hosted[key].agent, self._table.policy
        return any(
            policy.allows(caller, agent.namespace, capability)
            for caller in policy.callers_within(peer.scope)
            for capability in ("", *(declared.name for declared in agent.capabilities))
        )

    def answer(self, message: Charge | Settle | AccountQuery) -> Reply | None:
        return answer_for_account(self._ledger, message)

    async def _run(self, peer: SidecarIdentity, call: Call, execution: Execution, arrived: float) -> Reply:
        # Authorise here, whatever routes the caller was shown.
        hosted, offer = self._authorise(peer, call)
        if call.path:
            check_path(call, offer.qualified_name, allow_reentry=offer.policy.chain.allow_reentry)
        if call.conversation and not call.native:  # the A2A way in seals its own ids
            call = replace(call, conversation=self._signatures.verified(call))
        visit = InboundCall(
            call,
            call.caller or call.caller_namespace or peer.home,
            offer,
            execution,
            arrived,
            self._signatures,
        )
        hosted.running += 1
        try:
            # Keys come before admission, so that a repeat takes no slot.
            reply = await (self._deliver_once if call.idempotency_key else self._deliver)(hosted, visit)
        except BaseException as error:
            self._recorder.inbound(visit, reply_for(error, may_have_run=execution.sent))
            raise
        finally:
            hosted.running -= 1
        self._recorder.inbound(visit, reply)
        return reply

    async def _deliver_once(self, hosted: HostedAgent, visit: InboundCall) -> Reply:
        reply = await self._keeper.once(visit, functools.partial(self._deliver, hosted, visit))
        # The rules may have grown since the result was stored.
        stale = reply.replayed and not reply.code and visit.offer.result_redactions
        return await redacted(visit.offer, reply) if stale else reply

    async def _deliver(self, hosted: HostedAgent, visit: InboundCall) -> Reply:
        if hosted.health.check_problem:
            raise Unavailable(hosted.health.check_problem)
        if visit.call.only_replay:
            raise timed_out(hosted.agent.name, visit.call.limit, 0, "not_started")
        # The slot is held to the end of a stream, and of unsafe work whose caller has left.
        gate = visit.offer.gate
        if not gate.enter():
            await _wait_for_slot(visit)
        with gate:
            self.visits[visit.handle], adapter = visit, hosted.adapter
            adapter.running += 1
            try:
                reply = await adapter.deliver(visit)
                hosted.health.answered = True
                return await (relay_stream if reply.stream else read_reply)(visit, reply)
            except ReachError as error:
                hosted.health.doubt()
                reply = Reply.of(error, faulty=error.status >= 500)
                assign_blame(visit, reply)
                return reply
            finally:
                adapter.running -= 1
                del self.visits[visit.handle]

    def _authorise(self, peer: SidecarIdentity, call: Call) -> tuple[HostedAgent, HostedCapability]:
        if not within(call.caller_namespace, peer.scope) or peer.agent not in ("", call.caller):
            raise Forbidden("The calling sidecar's certificate does not cover the caller that it names.")
        hosted = self._hosted.get(call.instance)
        # A proxied request may ask for any path, so no narrower grant will do.
        needs = "" if call.proxied else call.capability
        # One answer whether the instance is here or not, so that its name cannot be found by trying.
        namespace = hosted.agent.namespace if hosted else call.instance.rpartition("/")[0]
        if not self._table.policy.allows(call.caller_namespace, namespace, needs):
            raise Forbidden(f"`{call.caller_namespace}` may not call this. Ask for a grant in the policy.")
        # Only a proxied request may leave out the capability of an agent that has some.
        addressed = hosted and (call.capability or call.proxied or not hosted.agent.capabilities)
        offer = hosted.offer(call.capability) if hosted and addressed else None
        # A draining sidecar still lets its own agents finish their chains with each other.
        leaving = self.draining and not (call.path and peer.id == self._own_id)
        if hosted is None or offer is None or leaving:
            raise Unavailable(f"`{call.instance}` is shutting down, or no longer offers this. Try again.")
        ids = f"{call.message_id}{call.attempt_id}{call.trace_id}{call.trace_flags}{call.idempotency_key}"
        if not ids.isprintable():
            raise InvalidRequest("The call's ids cannot be written into headers.")
        return hosted, offer


async def _wait_for_slot(visit: InboundCall) -> None:
    call, name, queue_wait = visit.call, visit.offer.agent.name, visit.offer.policy.concurrency.queue_wait
    time_left = visit.time_to_answer()
    began = time.monotonic()
    try:
        if await visit.offer.gate.wait(call.priority, min(queue_wait, time_left)):
            return
    finally:
        visit.queue_seconds = time.monotonic() - began
    if time_left < queue_wait:
        raise timed_out(name, call.limit, call.time_left, "not_started")
    raise Overloaded(
        f"`{name}` had no free slot within `concurrency.queue_wait` ({queue_wait}). "
        "Try again later, or add a replica.",
        limit="queue_wait",
    )
