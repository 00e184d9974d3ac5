"""Turns an agent's reply into what each way of calling promises."""

from __future__ import annotations

import codecs
import functools
import math
from typing import Any
from urllib.parse import quote

import msgspec

from agent_reach.errors import AgentError, InvalidResponse, ReachError
from agent_reach.http.events import Event
from agent_reach.http.message import EVENT_STREAM_HEADERS, Response, Stream, charset_of, header_lines, is_json
from agent_reach.model.call import ReachReply, Usage
from agent_reach.model.limits import why_unreadable
from agent_reach.sidecar.context.conversation import conversation_token
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.link.proxied import crosses
from agent_reach.sidecar.outbound.delivery import Delivery

_NO_USAGE = Usage()
_MAX_PAYLOAD_HEADER = 4096
_encode = msgspec.json.Encoder().encode
_scan = msgspec.json.Decoder(msgspec.Raw).decode


def enveloped(delivery: Delivery, reply: Reply) -> Response:
    """For /v1/send."""
    return Response(200, _encode(as_reply(delivery, reply)))


def as_reply(delivery: Delivery, reply: Reply) -> ReachReply:
    """The result and who gave it, or the agent's error raised. JSON stays unparsed, as `msgspec.Raw`."""
    call, agent = delivery.call, delivery.instance.agent
    usage = delivery.routing_usage or _NO_USAGE
    if reply.input_tokens or reply.output_tokens:
        usage = Usage(usage.input_tokens + reply.input_tokens, usage.output_tokens + reply.output_tokens)
    message_id, instance = reply.replayed or (call.message_id, agent.agent_id)
    return ReachReply(
        result=_result(delivery, reply),
        agent=agent.name,
        instance=instance,
        capability=call.capability,
        score=call.score,
        message_id=message_id,
        trace_id=call.trace_id,
        context_lifecycle_id=call.lifecycle_id,
        usage=usage,
        replayed=bool(reply.replayed),
        conversation=conversation_of(delivery, reply) if reply.conversation else None,
        input_required=reply.input_required,
        payload=msgspec.Raw(delivery.filled)
        if delivery.filled and not (reply.replayed and call.words_digest)
        else None,
    )


def conversation_of(delivery: Delivery, reply: Reply) -> str:
    agent = delivery.instance.agent
    instance = reply.replayed[1] if reply.replayed else agent.agent_id
    return conversation_token(agent.namespace, instance, delivery.call.capability, reply.conversation)


def as_events(delivery: Delivery, reply: Reply) -> Response:
    """For /v1/send when it is asked for a stream. A plain reply is a stream of one event."""
    head = EVENT_STREAM_HEADERS + _about(delivery, reply)
    if delivery.filled and len(shown := quote(delivery.filled, safe="")) <= _MAX_PAYLOAD_HEADER:
        head += b"reach-payload: %b\r\n" % shown.encode()
    if reply.stream:
        return Response(200, head=head, stream=_EndsWithError(reply.stream, delivery.call.trace_id))
    return Response(200, Event(_encode(_result(delivery, reply))).encode(), head)


def untouched(delivery: Delivery, reply: Reply) -> Response:
    """For /v1/call: the agent's own status, content type and body."""
    head = _content_type_line(reply.content_type) + _about(delivery, reply)
    if reply.headers:
        head += header_lines(header for header in reply.headers if crosses(header[0]))
    if not reply.ok:
        head += b"reach-outcome: %b\r\n" % reply.outcome.encode()
        if reply.retry_after is not None:
            head += b"retry-after: %d\r\n" % math.ceil(reply.retry_after)
    return Response(
        reply.status, reply.body, head, reply.stream and _EndsWithError(reply.stream, delivery.call.trace_id)
    )


class _EndsWithError:
    """Once the status is sent, a failure can only be told as a last event."""

    def __init__(self, events: Stream, trace_id: str) -> None:
        self._events, self._trace_id = events, trace_id
        self._failed = False

    def __aiter__(self) -> _EndsWithError:
        return self

    async def __anext__(self) -> bytes:
        if self._failed:
            raise StopAsyncIteration
        try:
            return await anext(self._events)
        except ReachError as error:
            self._failed, error.trace_id = True, self._trace_id
            return Event.from_error(error).encode()

    async def aclose(self) -> None:
        await self._events.aclose()


def _result(delivery: Delivery, reply: Reply) -> object:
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
    raise AgentError(
        f"`{delivery.target}` answered with status {reply.status}; `reply` has what it said.",
        status=reply.status if 400 <= reply.status < 600 else 502,
        outcome=reply.outcome,
        reply=value,
        agent=delivery.target.agent,
        instance=delivery.instance.agent.agent_id,
        capability=delivery.call.capability,
        **waiting,
    )


def _value(reply: Reply) -> object:
    body = reply.body
    if not body:
        return None
    if not is_json(reply.content_type):
        return _text(reply)
    if not body.isascii():
        body = _text(reply).encode().removeprefix(codecs.BOM_UTF8)
    return _scan(body)


def _text(reply: Reply) -> str:
    return reply.body.decode(charset_of(reply.content_type))


def _about(delivery: Delivery, reply: Reply) -> bytes:
    call, agent = delivery.call, delivery.instance.agent
    head = b"%breach-trace-id: %b\r\n" % (
        _names(agent.name, reply.replayed[1] if reply.replayed else agent.agent_id, call.capability),
        call.trace_id.encode(),
    )
    if reply.conversation:
        head += b"reach-conversation: %b\r\n" % conversation_of(delivery, reply).encode()
    return head + b"reach-replayed: true\r\n" if reply.replayed else head


@functools.lru_cache(maxsize=4096)
def _names(agent: str, instance: str, capability: str) -> bytes:
    names = {"agent": agent, "instance": instance, "capability": capability}
    return "".join(f"reach-{header}: {quote(name, safe='')}\r\n" for header, name in names.items()).encode()


@functools.lru_cache(maxsize=64)
def _content_type_line(content_type: bytes) -> bytes:
    return header_lines([(b"content-type", content_type)] if content_type else [])
