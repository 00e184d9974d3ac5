"""Delivers a call as an HTTP POST."""

from __future__ import annotations

import asyncio
import email.utils
import functools
import string
import time
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec

from agent_reach.errors import (
    DeadlineExceeded,
    InvalidRequest,
    InvalidResponse,
    OutcomeUnknown,
    TooLarge,
    Unavailable,
    Unreachable,
)
from agent_reach.http.client import Connection, Pool, ReplyLost
from agent_reach.http.message import Received
from agent_reach.model.agent import Agent, HealthCheck
from agent_reach.sidecar.link.messages import Reply
from agent_reach.sidecar.usage import usage_in_header

if TYPE_CHECKING:
    from agent_reach.sidecar.visit import Visit

_PORT_CHECK_SECONDS = 3
_ACCEPT_STREAM = b"accept: text/event-stream, application/json;q=0.9, */*;q=0.1\r\n"
_CALL_HEADERS = (
    "idempotency-key: %s\r\n"
    "reach-context: %s\r\n"
    "baggage: reach-context=%s\r\n"
    "reach-timeout-ms: %d\r\n"
    "traceparent: 00-%s-%.16s-%s\r\n"
)


class _Health(msgspec.Struct):
    load: float = 0


class RestAdapter:
    def __init__(self, agent: Agent) -> None:
        self._name, self._endpoint = agent.name, agent.endpoint
        self._pool = Pool(agent.endpoint)
        self._start = self._pool.start_of(b"POST", self._pool.target)

    async def deliver(self, visit: Visit) -> Reply:
        connection = self._pool.take_idle() or await self._connect(visit.offer.policy.timeout.connect)
        call, handle = visit.call, visit.handle
        head = _fixed_head(self._start, call.capability, visit.caller, call.content_type, call.wants_stream)
        milliseconds = (visit.deadline - time.monotonic()) * 1000
        key = call.idempotency_key or call.message_id
        values = key, handle, handle, milliseconds, call.trace_id, call.message_id, call.trace_flags
        visit.sending()
        try:
            received = await connection.exchange(head + (_CALL_HEADERS % values).encode(), call.body)
        except ReplyLost as error:
            raise OutcomeUnknown(
                f"`{self._name}` got the call, but {error}. "
                "Check whether the work was done before sending again."
            ) from None
        except TooLarge as error:
            raise InvalidResponse(f"The reply of `{self._name}` was dropped. {error.detail}") from None

        headers = received.headers
        reply = Reply(
            received.status, headers.get(b"content-type", b""), received.body, stream=received.stream
        )
        if b"reach-usage" in headers:
            reply.input_tokens, reply.output_tokens = usage_in_header(headers[b"reach-usage"])
        if received.status >= 400:
            _judge_failure(received, reply)
        return reply

    async def check_port(self) -> None:
        try:
            (await self._pool.connect(_PORT_CHECK_SECONDS)).transport.close()
        except OSError as error:
            raise Unreachable(self._cannot_connect(error)) from None

    async def check_health(self, check: HealthCheck) -> float:
        try:
            async with asyncio.timeout(check.timeout_seconds):
                connection = await self._pool.connect(check.timeout_seconds)
                head = (
                    self._pool.start_of(b"GET", quote(check.path, safe=string.punctuation).encode())
                    + b"connection: close\r\n"
                )
                received = await connection.exchange(head)
                connection.transport.abort()
        except (OSError, ReplyLost, TooLarge) as error:
            raise self._unhealthy(
                check, str(error) or f"no answer within {check.timeout_seconds:g}s"
            ) from None
        if not 200 <= received.status < 300:
            raise self._unhealthy(check, f"status {received.status}")
        try:
            return msgspec.json.decode(received.body, type=_Health).load
        except (ValueError, RecursionError):
            return 0

    def close(self) -> None:
        self._pool.close()

    async def _connect(self, timeout: float) -> Connection:
        try:
            return await self._pool.connect(timeout)
        except TimeoutError:
            raise DeadlineExceeded(
                f"`{self._name}` did not accept a connection within `timeout.connect` ({timeout}). "
                "Check that it is up.",
                outcome="not_started",
                limit="connect",
            ) from None
        except OSError as error:
            raise Unavailable(self._cannot_connect(error)) from None

    def _cannot_connect(self, error: OSError) -> str:
        reason = error.strerror or str(error) or "timed out"
        return f"Cannot connect to `{self._name}` at {self._endpoint} ({reason}). Check that it listens."

    def _unhealthy(self, check: HealthCheck, reason: str) -> Unreachable:
        return Unreachable(
            f"`{self._name}` fails its health check, GET {check.path}: {reason}. Check its log."
        )


@functools.lru_cache(maxsize=4096)
def _fixed_head(start: bytes, capability: str, caller: str, content_type: bytes, wants_stream: bool) -> bytes:
    if b"\r" in content_type or b"\n" in content_type or len(content_type) > 1024:
        raise InvalidRequest("Content-Type is not a valid media type.")
    names = f"reach-capability: {quote(capability, safe='')}\r\nreach-caller: {quote(caller)}\r\n".encode()
    content = b"content-type: %b\r\n" % content_type if content_type else b""
    return start + names + content + (_ACCEPT_STREAM if wants_stream else b"")


def _judge_failure(received: Received, reply: Reply) -> None:
    if b"retry-after" in received.headers:
        reply.retry_after = _seconds_from_now(received.headers[b"retry-after"].decode("latin-1"))
    if received.status in (502, 504):
        reply.outcome = "unknown"  # a gateway speaks, which does not know either
    elif received.status in (429, 503) and reply.retry_after is not None:
        reply.outcome = "not_started"
    reply.faulty = received.status >= 500


def _seconds_from_now(retry_after: str) -> float | None:
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(max(0.0, seconds), 86400)
