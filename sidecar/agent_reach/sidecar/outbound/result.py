"""What comes out of the outbound pipeline."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from agent_reach.errors import AgentError, InvalidResponse
from agent_reach.http.events import USAGE_EVENT, Event, parse_events
from agent_reach.http.message import JSON, charset_of, is_json
from agent_reach.model.call import ReachReply, Usage
from agent_reach.model.limits import MAX_BODY, why_unreadable
from agent_reach.model.text import to_text
from agent_reach.sidecar.context.conversation import conversation_token
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.outbound.call import OutboundCall
from agent_reach.sidecar.outbound.retries import Delivery

_scan = msgspec.json.Decoder(msgspec.Raw).decode


class Result(msgspec.Struct, frozen=True, gc=False):
    """An agent's reply, and who gave it. Whoever gets one with `reply.stream` must collect or close that."""

    call: OutboundCall
    delivery: Delivery
    reply: Reply

    @property
    def instance(self) -> str:
        """The id of the instance that did the work, which for a replay is the first call's."""
        return self.reply.replayed[1] if self.reply.replayed else self.delivery.instance.agent.agent_id

    @property
    def conversation(self) -> str:
        namespace, capability = self.delivery.instance.agent.namespace, self.delivery.call.capability
        return conversation_token(namespace, self.instance, capability, self.reply.conversation)

    def with_reply(self, reply: Reply) -> Result:
        return Result(self.call, self.delivery, reply)

    def as_reply(self) -> ReachReply:
        """The reply that /v1/send promises. Raises the agent's error."""
        message, agent, reply = self.delivery.call, self.delivery.instance.agent, self.reply
        usage, filled = self.call.routing_usage, self.call.filled
        if reply.input_tokens or reply.output_tokens:
            usage = Usage(usage.input_tokens + reply.input_tokens, usage.output_tokens + reply.output_tokens)
        message_id, instance = reply.replayed or (message.message_id, agent.agent_id)
        return ReachReply(
            result=self.value(),
            agent=agent.name,
            instance=instance,
            capability=message.capability,
            score=message.score,
            message_id=message_id,
            trace_id=message.trace_id,
            context_lifecycle_id=message.lifecycle_id,
            usage=usage,
            replayed=bool(reply.replayed),
            conversation=self.conversation if reply.conversation else None,
            input_required=reply.input_required,
            payload=msgspec.Raw(filled) if filled and not (reply.replayed and message.query_digest) else None,
        )

    def value(self) -> object:
        """The body as text, or as JSON that stays unparsed in `msgspec.Raw`. Raises the agent's error."""
        delivery, reply = self.delivery, self.reply
        try:
            value = _value(reply)
        except (ValueError, LookupError, RecursionError) as error:
            value = reply.body[:1_000_000].decode(errors="replace")
            if reply.ok:
                raise InvalidResponse(
                    f"The reply of `{delivery.target}` cannot be read as its content type says: "
                    f"{why_unreadable(error)}. The work was done. /v1/call passes any body through.",
                    raw=value,
                ) from None
        if reply.ok:
            return value
        waiting: dict[str, Any] = {} if reply.retry_after is None else {"retry_after": reply.retry_after}
        raise self.call.advised(
            AgentError(
                f"`{delivery.target}` answered with status {reply.status}; `reply` has what it said.",
                status=reply.status if 400 <= reply.status < 600 else 502,
                outcome=reply.outcome,
                reply=value,
                agent=delivery.target.agent,
                instance=delivery.instance.agent.agent_id,
                capability=delivery.call.capability,
                **waiting,
            )
        )

    async def collected(self, watch: Callable[[list[Event]], Awaitable[None]] | None = None) -> Result:
        """Makes a stream into one reply, the list of its values. `watch` is given them as they arrive."""
        head, values, size = self.reply, [], 0
        if not head.stream:
            return self
        try:
            async for chunk in head.stream:
                events = value_events(chunk)
                if watch:
                    await watch(events)
                size += len(chunk)
                if size > MAX_BODY:
                    raise InvalidResponse(
                        f"The agent's stream is over the limit of {MAX_BODY >> 20} MiB for one reply. "
                        "Ask for a stream, with Accept: text/event-stream.",
                        outcome="unknown",
                    )
                for event in events:
                    value = event.value()  # raises the error that an event carries
                    values.append(value if isinstance(value, str) else msgspec.Raw(event.data))
        finally:
            await head.stream.aclose()
        ending: Reply = head.stream.ending.result()
        tokens = head if head.input_tokens or head.output_tokens else ending
        whole = Reply(
            200,
            JSON,
            msgspec.json.encode(values),
            input_tokens=tokens.input_tokens,
            output_tokens=tokens.output_tokens,
            conversation=ending.conversation or head.conversation,
            input_required=ending.input_required or head.input_required,
        )
        return self.with_reply(whole)


def value_events(chunk: bytes) -> list[Event]:
    """The events of a stream that carry a value or an error."""
    return [event for event in parse_events(chunk) if event.name != USAGE_EVENT]


def _value(reply: Reply) -> object:
    body, content_type = reply.body, reply.content_type
    if not body:
        return None
    if not is_json(content_type):
        return body.decode(charset_of(content_type))
    return _scan(body if body.isascii() else to_text(body, charset_of(content_type)))
