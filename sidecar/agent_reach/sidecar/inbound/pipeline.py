"""The steps of a call at the sidecar of its agent, in order."""

from __future__ import annotations

from contextlib import nullcontext

from msgspec.structs import replace

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.sidecar.context.chain import check_path
from agent_reach.sidecar.context.conversation import Signatures
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.idempotency.deduplicator import Deduplicator, KeyedCall
from agent_reach.sidecar.inbound.admission import admit, wait_for_slot
from agent_reach.sidecar.inbound.authorisation import authorise
from agent_reach.sidecar.inbound.delivery import deliver
from agent_reach.sidecar.inbound.records import record_of
from agent_reach.sidecar.inbound.redaction import redact_reply
from agent_reach.sidecar.link.execution import Execution
from agent_reach.sidecar.link.messages import Call, Reply
from agent_reach.sidecar.routing.table import RouteTable
from agent_reach.sidecar.telemetry.recorder import Recorder, reply_for

_NO_SLOT = nullcontext()


class Inbound:
    def __init__(
        self,
        own_id: str,
        hosted: dict[str, HostedAgent],
        table: RouteTable,
        deduplicator: Deduplicator,
        recorder: Recorder,
        signatures: Signatures,
    ) -> None:
        self.active: dict[str, InboundCall] = {}  # the calls that agents have now, by context handle
        self.draining = False
        self._own_id, self._hosted, self._table = own_id, hosted, table
        self._deduplicator, self._recorder, self._signatures = deduplicator, recorder, signatures

    async def run(self, peer: SidecarIdentity, call: Call, execution: Execution, arrived: float) -> Reply:
        # A draining sidecar still lets its own agents finish their chains with each other.
        draining = self.draining and not (call.path and peer.id == self._own_id)
        # 1. Authorise. The caller's sidecar has checked too, but it is not trusted to.
        hosted, capability = authorise(peer, call, self._hosted, self._table.policy, draining)
        # 2. Check what the call carries: a chain with no loop, and a conversation that was signed here.
        if call.path:
            check_path(call, capability.qualified_name, allow_reentry=capability.policy.chain.allow_reentry)
        if call.conversation and not call.native:  # the A2A frontend signs its own ids
            call = replace(call, conversation=self._signatures.verified(call))

        caller = call.caller or call.caller_namespace or peer.home
        inbound = InboundCall(call, caller, capability, execution, arrived, self._signatures)
        keyed = KeyedCall(self._deduplicator, inbound) if call.idempotency_key else None
        hosted.running += 1
        try:
            # 3. Claim the idempotency key. This comes before admission, so that a repeat takes no slot.
            replayed = await keyed.claim() if keyed else None
            # 4. Take a slot. It is held to the end of a stream, and of unsafe work whose caller has left.
            with _NO_SLOT if replayed else (admit(hosted, inbound) or await wait_for_slot(hosted, inbound)):
                # 5. Deliver through the agent's adapter, and read its reply or relay its stream.
                reply = replayed or await deliver(hosted, inbound, self.active)
                # 6. Redact, before anything is stored. A replay is redacted again: the rules may have grown.
                if capability.result_redactions:
                    reply = await redact_reply(inbound, reply)
            # 7. Store the result before it is sent, so that any repeat finds it.
            if keyed:
                await keyed.store(reply)
        except BaseException as error:
            self._recorder.add(record_of(inbound, reply_for(error, may_have_run=execution.sent)))
            raise
        finally:
            hosted.running -= 1
            if keyed:
                keyed.release()
        self._recorder.add(record_of(inbound, reply))
        return reply
