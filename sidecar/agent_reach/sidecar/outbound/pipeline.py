"""The outbound pipeline: the steps of a call at its caller's sidecar, in order."""

from __future__ import annotations

import msgspec

from agent_reach.errors import ReachError
from agent_reach.model.call import ReachRequest
from agent_reach.sidecar.context.caller import Caller, CallOptions
from agent_reach.sidecar.outbound.broadcast import broadcast
from agent_reach.sidecar.outbound.call import begin_call
from agent_reach.sidecar.outbound.records import record_error, record_reply
from agent_reach.sidecar.outbound.resolve import Resolver
from agent_reach.sidecar.outbound.result import Result
from agent_reach.sidecar.outbound.selection import Selector
from agent_reach.sidecar.outbound.sender import Sender
from agent_reach.sidecar.telemetry.recorder import Recorder


class Outbound(msgspec.Struct, frozen=True):
    resolver: Resolver
    selector: Selector
    sender: Sender
    recorder: Recorder

    async def call(
        self, caller: Caller, options: CallOptions, request: ReachRequest, content_type: bytes, body: bytes
    ) -> Result:
        """Gives the agent's reply, whatever its status, and raises the mesh's own errors."""
        call = begin_call(caller, options, request, content_type, body)
        try:
            # 1. Look up the names. The table is local, so a plain call never waits for the control plane.
            named = [call.target] if call.target else self.resolver.named(caller.namespace, call.request)
            # 2. Choose by the words, keep to the key's first target, and fill in the arguments.
            plain = not (request.query or caller.idempotency_key or options.has_attachments)
            target = named[0] if plain and len(named) == 1 else await self.selector.select(call, named)
            if isinstance(target, list):
                result = await broadcast(call, target, self.sender, self.recorder)  # steps 3 to 5, per branch
            else:
                # 3. Map, validate and redact the payload, and check the chain. Only then charge its account,
                # so that a refused call costs nothing.
                delivery = await self.sender.prepare(call, target)
                # 4. Send, and retry. This comes after the charge, since retries are one call to the chain.
                result = await self.sender.send(call, delivery)
        except BaseException as error:
            record_error(self.recorder, call, error)
            if isinstance(error, ReachError):
                call.advised(error)
            raise
        # 5. Record the call. A stream is recorded at its end.
        record_reply(self.recorder, call, result.reply)
        if caller.parent and not result.reply.ok:
            caller.parent.nested_call_failed = True
        # 6. Collect a stream that the caller did not ask for.
        if result.reply.stream and not (options.wants_stream or options.untouched):
            return await result.collected()
        return result
