"""Requests and responses, with bodies that stay bytes."""

from __future__ import annotations

import asyncio
import math
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Protocol

import msgspec

from agent_reach.errors import InvalidRequest, ReachError

# Names are in lower case. A repeated header's values are joined with commas, and Set-Cookie's with LF.
Headers = dict[bytes, bytes]

JSON = b"application/json"
PROBLEM_JSON = b"application/problem+json"
TEXT = b"text/plain; charset=utf-8"
FORM = b"application/x-www-form-urlencoded"
EVENT_STREAM = b"text/event-stream"
JSON_HEADER = b"content-type: application/json\r\n"
EVENT_STREAM_HEADERS = b"content-type: text/event-stream\r\ncache-control: no-cache\r\n"

_MAX_COPIED = 32 * 1024
_HEADER_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_NOT_IN_VALUE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
# Python's codecs for host names are no charsets, and take quadratic time.
_CHARSET = re.compile(rb'charset="?(?![\w.:-]{0,40}(?:punycode|idna))([\w.:-]{1,40})', re.IGNORECASE)


class Stream(Protocol):
    """A body that arrives in chunks. Whoever takes one must close it; an async generator qualifies."""

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes: ...
    async def aclose(self) -> None: ...


class Request(msgspec.Struct, gc=False):
    method: bytes
    target: bytes
    headers: Headers
    body: bytes


class Response(msgspec.Struct):
    """What a server sends. `head` is whole header lines; the server adds the framing ones.

    With a `tunnel`, nothing is sent, and that function takes over the connection.
    """

    status: int
    body: bytes = b""
    head: bytes = JSON_HEADER
    stream: Stream | None = None
    tunnel: Callable[[asyncio.Transport], None] | None = None


class Received(msgspec.Struct):
    """What a client gets. An event stream comes in `stream`, and any other body whole."""

    status: int
    headers: Headers
    body: bytes = b""
    stream: Stream | None = None


# A handler is cancelled when its client leaves. A `ReachError` that it raises is sent as a problem.
Handler = Callable[[Request], Awaitable[Response]]


def header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Refuses what would let a name or a value forge another line."""
    lines = []
    for name, value in headers:
        if not _HEADER_NAME.fullmatch(name) or _NOT_IN_VALUE.search(value):
            raise InvalidRequest(
                f"The header {name[:100].decode('latin-1')!r} has a character that HTTP forbids."
            )
        lines.append(b"%b: %b\r\n" % (name, value))
    return b"".join(lines)


def write_message(transport: asyncio.WriteTransport, head: bytes, body: bytes) -> None:
    """Writes it with one system call."""
    if len(body) < _MAX_COPIED:
        transport.write(head + body)
    else:
        transport.writelines((head, body))


def media_type(content_type: bytes) -> bytes:
    return content_type.partition(b";")[0].strip().lower()


def charset_of(content_type: bytes) -> str:
    declared = _CHARSET.search(content_type)
    return declared[1].decode() if declared else "utf-8"


def is_json(content_type: bytes) -> bool:
    return content_type == JSON or media_type(content_type).endswith((b"/json", b"+json"))


def problem_response(error: ReachError) -> Response:
    error.trace_id = error.trace_id or os.urandom(16).hex()
    head = b"content-type: %b\r\n" % PROBLEM_JSON
    if error.retry_after is not None:
        head += b"retry-after: %d\r\n" % math.ceil(error.retry_after)
    return Response(error.status, msgspec.json.encode(error.to_problem()), head)
