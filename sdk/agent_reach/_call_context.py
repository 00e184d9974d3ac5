"""The call that a handler is serving: its metadata, its token usage, and refusing it."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

from agent_reach.errors import InvalidRequest
from agent_reach.http.message import Headers
from agent_reach.model.call import Usage

_LINE_BREAK = re.compile(r"[\r\n\0]")


class Call:
    """One call to this agent. Get it from `current_call()`, or by a parameter with this type."""

    __slots__ = ("_arrived", "_headers", "_usage")

    def __init__(self, headers: Headers) -> None:
        self._headers, self._arrived = headers, time.monotonic()
        self._usage: list[Usage] = []

    @property
    def capability(self) -> str:
        return unquote(self._header(b"reach-capability"))

    @property
    def caller(self) -> str:
        """The caller's name, as verified by the sidecar."""
        return unquote(self._header(b"reach-caller"))

    @property
    def caller_namespace(self) -> str:
        """The namespace that `caller` belongs to; `/` for the whole mesh."""
        return unquote(self._header(b"reach-caller-namespace"))

    @property
    def idempotency_key(self) -> str:
        """The caller's key, else the message id. It is the same on every retry."""
        return self._header(b"idempotency-key")

    @property
    def handle(self) -> str:
        """Identifies this call within its chain. Pass it to a client's `context()` for the details."""
        return self._header(b"reach-context")

    @property
    def trace_id(self) -> str:
        return self._header(b"traceparent")[3:35]

    @property
    def time_left(self) -> float | None:
        """Seconds until the caller stops waiting; None for a call that did not come through the mesh."""
        allowed = self._headers.get(b"reach-timeout-ms", b"")
        if not allowed.isdigit():
            return None
        return max(0.0, float(allowed) / 1000 - (time.monotonic() - self._arrived))

    @property
    def usage(self) -> Usage | None:
        """The sum of what was reported so far."""
        if not self._usage:
            return None
        return Usage(sum(u.input_tokens for u in self._usage), sum(u.output_tokens for u in self._usage))

    def report_usage(self, input_tokens: int = 0, output_tokens: int = 0) -> None:
        """Charges this agent's own tokens to the chain. Reports add up; nested calls count by themselves."""
        if not all(isinstance(count, int) and count >= 0 for count in (input_tokens, output_tokens)):
            raise ValueError(
                f"Token counts are whole numbers from 0, got {input_tokens!r} and {output_tokens!r}"
            )
        self._usage.append(Usage(input_tokens, output_tokens))

    def _header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode(errors="replace")


class Refusal(Exception):
    """Raised by a handler to answer with a business error, which is not held against the agent.

    The caller gets an `AgentError` with this status, whose `reply` is `{"error": message, **fields}`.
    """

    def __init__(self, message: str, *, status: int = 400, **fields: Any) -> None:
        if not 400 <= status <= 499:
            raise ValueError(f"A refusal's status is from 400 to 499, got {status!r}")
        super().__init__(message)
        self.status, self.reply = status, {"error": message, **fields}


CURRENT: ContextVar[Call | None] = ContextVar("agent_reach_call", default=None)


def current_call() -> Call:
    """The call being served, in a handler, its tasks, or a thread that has its context variables."""
    if (call := CURRENT.get()) is None:
        raise InvalidRequest(
            "No call is being served here. In a thread of your own, run the work with "
            "`contextvars.copy_context().run`; behind your own server, use `continue_call(headers)`."
        )
    return call


@contextmanager
def continue_call(headers: Mapping[str, str]) -> Iterator[Call]:
    """For an agent with its own server: calls made in the block join the chain of the request's `headers`."""
    call = Call(
        {name.lower().encode(): _LINE_BREAK.sub("", value).encode() for name, value in headers.items()}
    )
    token = CURRENT.set(call)
    try:
        yield call
    finally:
        CURRENT.reset(token)


def inherited_header_lines() -> bytes:
    """The headers that make an outgoing call a child of the current call and span."""
    headers = call._headers if (call := CURRENT.get()) else {}
    lines = b"reach-context: %b\r\n" % headers[b"reach-context"] if b"reach-context" in headers else b""
    if traceparent := _current_span() or headers.get(b"traceparent"):
        lines += b"traceparent: %b\r\n" % traceparent
    return lines


def _current_span() -> bytes | None:
    """The current span's traceparent. There is none unless the program has imported OpenTelemetry."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return None
    span = trace.get_current_span().get_span_context()
    return b"00-%032x-%016x-%02x" % (span.trace_id, span.span_id, span.trace_flags) if span.is_valid else None
