"""Writes a result as an HTTP response."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from urllib.parse import quote

import msgspec

from agent_reach.errors import ReachError
from agent_reach.http.events import Event
from agent_reach.http.message import EVENT_STREAM_HEADERS, Response, Stream, header_lines
from agent_reach.sidecar.link.proxied import crosses
from agent_reach.sidecar.outbound.result import Result

_MAX_PAYLOAD_HEADER = 4096


def as_events(result: Result) -> Response:
    """For /v1/send when it is asked for a stream. A plain reply is a stream of one event."""
    head, filled = EVENT_STREAM_HEADERS + _about(result), result.call.filled
    if filled and len(shown := quote(filled, safe="")) <= _MAX_PAYLOAD_HEADER:
        head += b"reach-payload: %b\r\n" % shown.encode()
    if result.reply.stream:
        return Response(200, head=head, stream=_stream_of(result))
    return Response(200, Event(msgspec.json.encode(result.value())).encode(), head)


def untouched(result: Result) -> Response:
    """For /v1/call and the proxy: the agent's own status, content type and body."""
    reply = result.reply
    head = _content_type_line(reply.content_type) + _about(result)
    if reply.headers:
        head += header_lines(header for header in reply.headers if crosses(header[0]))
    if not reply.ok:
        head += b"reach-outcome: %b\r\n" % reply.outcome.encode()
        if reply.retry_after is not None:
            head += b"retry-after: %d\r\n" % math.ceil(reply.retry_after)
    return Response(reply.status, reply.body, head, reply.stream and _stream_of(result))


class EndsWithError:
    """Once the status is sent, a failure can only be reported as a last event.

    `chunks` are read from `source`. This is not a generator, since it must close that even if never read.
    """

    def __init__(
        self, source: Stream, chunks: Stream, trace_id: str, last: Callable[[ReachError], bytes]
    ) -> None:
        self._source, self._chunks, self._trace_id, self._last = source, chunks, trace_id, last
        self._failed = False

    def __aiter__(self) -> EndsWithError:
        return self

    async def __anext__(self) -> bytes:
        if self._failed:
            raise StopAsyncIteration
        try:
            return await anext(self._chunks)
        except ReachError as error:
            self._failed, error.trace_id = True, self._trace_id
            return self._last(error)

    async def aclose(self) -> None:
        await self._source.aclose()


def _stream_of(result: Result) -> Stream:
    stream, trace_id = result.reply.stream, result.delivery.call.trace_id
    return EndsWithError(stream, stream, trace_id, lambda error: Event.from_error(error).encode())


def _about(result: Result) -> bytes:
    call, agent, reply = result.delivery.call, result.delivery.instance.agent, result.reply
    head = b"%breach-trace-id: %b\r\n" % (
        _names(agent.name, reply.replayed[1] if reply.replayed else agent.agent_id, call.capability),
        call.trace_id.encode(),
    )
    if reply.conversation:
        head += b"reach-conversation: %b\r\n" % result.conversation.encode()
    return head + b"reach-replayed: true\r\n" if reply.replayed else head


@functools.lru_cache(maxsize=4096)
def _names(agent: str, instance: str, capability: str) -> bytes:
    names = {"agent": agent, "instance": instance, "capability": capability}
    return "".join(f"reach-{header}: {quote(name, safe='')}\r\n" for header, name in names.items()).encode()


@functools.lru_cache(maxsize=64)
def _content_type_line(content_type: bytes) -> bytes:
    return header_lines([(b"content-type", content_type)] if content_type else [])
