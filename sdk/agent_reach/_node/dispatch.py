"""Calls the handler for a sidecar's request, and turns its result or error into a response."""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from agent_reach._call_context import CURRENT, Call, Refusal
from agent_reach._node.signature import Signature
from agent_reach._node.workers import Workers
from agent_reach.errors import AgentError, Forbidden, InvalidRequest, NotFound, ReachError
from agent_reach.http.events import ERROR_EVENT, USAGE_EVENT, Event
from agent_reach.http.message import EVENT_STREAM_HEADERS, PROBLEM_JSON, Request, Response
from agent_reach.model.limits import MAX_BODY
from agent_reach.model.values import encode

log = logging.getLogger("agent_reach")

_TEXT_HEADER = b"content-type: text/plain; charset=utf-8\r\n"
_PROBLEM_HEADER = b"content-type: %b\r\n" % PROBLEM_JSON


class Handler:
    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        self.function, self.signature = function, signature
        returns_at_once = (
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
            inspect.isgeneratorfunction,
        )
        self.may_block = not any(test(function) for test in returns_at_once)


class Dispatcher:
    def __init__(self, handlers: Mapping[str, Handler], workers: Workers, health_path: str) -> None:
        self._handlers, self._workers, self._health_path = handlers, workers, health_path.encode()

    async def handle(self, request: Request) -> Response:
        headers = request.headers
        # A browser names the page in `Origin` on every POST, also when the page's name points at this host.
        if b"origin" in headers:
            raise Forbidden("This agent does not answer web pages. Call it through its sidecar.")
        if request.method != b"POST":
            if request.target == self._health_path:
                return Response(200, b"{}")
            raise InvalidRequest("This agent takes POST requests from its sidecar.", status=405)

        call = Call(headers)
        handler = self._handlers.get(call.capability)
        if handler is None:
            raise NotFound(
                f"This agent has no handler for {call.capability!r:.200}. Name one of its capabilities."
            )
        args, kwargs = handler.signature.bind(request.body, headers.get(b"content-type", b""), call)
        CURRENT.set(call)  # each request has a task, and so a context, of its own
        try:
            response = await self._run(handler, partial(handler.function, *args, **kwargs), call)
        except (Exception, SystemExit) as error:
            status, reply = _error_reply(error, call)
            # No Retry-After, even on a 503: it would say that the handler had not begun.
            response = Response(status, encode(reply))
            if isinstance(error, ReachError):
                response.head = _PROBLEM_HEADER
        if response.stream is None and (usage := call.usage):
            response.head += b"reach-usage: in=%d, out=%d\r\n" % (usage.input_tokens, usage.output_tokens)
        return response

    async def _run(self, handler: Handler, invoke: Callable[[], Any], call: Call) -> Response:
        result = await self._workers.run(invoke) if handler.may_block else invoke()
        if type(result) is not dict:
            # Judged by the result, since a decorator can hide what kind of function is behind it.
            if inspect.isawaitable(result):
                result = await result
            if inspect.isgenerator(result):
                return await _stream(self._workers.iterate(_encoded(result)), call)
            if inspect.isasyncgen(result):
                return await _stream(_encoded_async(result), call)
            if isinstance(result, str) and result:  # an empty body would arrive as null
                return Response(200, _within_limit(result.encode()), _TEXT_HEADER)
        return Response(200, _within_limit(encode(result)))


def _encoded(items: Generator[Any, Any, Any]) -> Generator[bytes, None, None]:
    with closing(items):
        for item in items:
            yield _event(item)


async def _encoded_async(items: AsyncGenerator[Any, Any]) -> AsyncGenerator[bytes, None]:
    async with aclosing(items):
        async for item in items:
            yield _event(item)


def _event(item: object) -> bytes:
    return Event(_within_limit(encode(item))).encode()


async def _stream(events: AsyncGenerator[bytes, None], call: Call) -> Response:
    """Runs up to the first event, so that a failure before it can still choose the status."""
    return Response(200, head=EVENT_STREAM_HEADERS, stream=_Events(await anext(events, b""), events, call))


class _Events:
    """A generator's events, followed by a usage event and an error event where they apply."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None], call: Call) -> None:
        self._first, self._rest, self._call = first, rest, call
        self._ended = False

    def __aiter__(self) -> _Events:
        return self

    async def __anext__(self) -> bytes:
        if self._ended:
            raise StopAsyncIteration
        first, self._first, last = self._first, b"", b""
        try:
            if event := first or await anext(self._rest, b""):
                return event
        except (Exception, SystemExit) as error:
            status, reply = _error_reply(error, self._call)
            detail = f"The stream failed: {reply.get('error') or reply.get('detail')}"
            problem = AgentError(detail, status=status, reply=reply).to_problem()
            last = Event(encode(problem), ERROR_EVENT).encode()
        self._ended = True
        # Usage goes in an event, because the headers were sent before it was known.
        usage = self._call.usage
        return Event(encode({"usage": usage}), USAGE_EVENT).encode() + last if usage else last

    async def aclose(self) -> None:
        await self._rest.aclose()


def _within_limit(body: bytes) -> bytes:
    if len(body) > MAX_BODY:
        raise ValueError(f"The result is over the limit of {MAX_BODY >> 20} MiB. Return a reference instead.")
    return body


def _error_reply(error: BaseException, call: Call) -> tuple[int, dict[str, Any]]:
    """The response status and body for `error`."""
    if isinstance(error, Refusal):
        return error.status, error.reply
    if isinstance(error, ReachError):
        log.warning("%r passed up %s (trace %s)", call.capability, error.code, call.trace_id)
        return error.status, error.once_started().to_problem()
    log.error("%r failed (trace %s)", call.capability, call.trace_id, exc_info=error)
    # An exception's text may hold a secret, so it stays in this agent's log.
    return 500, {
        "error": f"`{call.capability}` raised {type(error).__name__}. The agent's log has the traceback."
    }
