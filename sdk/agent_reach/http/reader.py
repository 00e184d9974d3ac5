"""Collects one message's headers and body from llhttp's callbacks, within the size limits."""

from __future__ import annotations

import asyncio
import io

import httptools

from agent_reach.http.message import Headers
from agent_reach.model.limits import MAX_BODY, MAX_HEADERS, body_too_large, headers_too_large

# Chunk sizes and trailers take room on the wire without adding to the body.
_MAX_ON_WIRE = 4 * MAX_BODY


class MessageReader(asyncio.Protocol):
    parser: httptools.HttpRequestParser | httptools.HttpResponseParser

    def __init__(self) -> None:
        self.headers: Headers = {}
        self.in_head = True
        self._body = b""
        self._long_body: io.BytesIO | None = None
        self._read_size = 0
        # Bytes in reads that lay wholly inside the current message.
        self.on_wire = 0
        self._body_size = self._since_body = 0

    def feed(self, data: bytes) -> None:
        """Raises `TooLarge` past a limit, or httptools' error for what is not HTTP."""
        self._read_size = len(data)
        self.on_wire += self._read_size
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            raise error.__context__ or error from None
        if self.on_wire > MAX_HEADERS:
            if self.in_head:
                raise headers_too_large()
            if self.on_wire > _MAX_ON_WIRE:
                raise body_too_large()
            self._check_trailers()

    def _check_trailers(self) -> None:
        """Reads that add nothing to the body hold trailers or a chunk's extensions."""
        before = self._body_size
        self._body_size = self._long_body.tell() if self._long_body else len(self._body)
        self._since_body = self._since_body + self._read_size if self._body_size == before else 0
        if self._since_body > MAX_HEADERS:
            raise headers_too_large()

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        headers = self.headers
        if name in headers:
            value = headers[name] + (b"\n" if name == b"set-cookie" else b", ") + value
        headers[name] = value

    def take_headers(self, start_line_size: int = 0) -> Headers:
        # Trailers then land in a dict that nobody reads.
        headers, self.headers, self.in_head = self.headers, {}, False
        if self.on_wire + self._read_size > MAX_HEADERS:
            size = sum(len(name) + len(value) + 4 for name, value in headers.items())
            if size + start_line_size > MAX_HEADERS:
                raise headers_too_large()
        length = headers.get(b"content-length", b"")
        if len(length) > 7 and int(length) > MAX_BODY:
            raise body_too_large()
        return headers

    def on_body(self, chunk: bytes) -> None:
        if not self._body:
            self._body = chunk
            return
        if self._long_body is None:
            self._long_body = io.BytesIO()
            self._long_body.write(self._body)
        self._long_body.write(chunk)
        if self._long_body.tell() > MAX_BODY:
            raise body_too_large()

    def take_body(self) -> bytes:
        """Ends the message, and gets ready for the next."""
        body = self._body if self._long_body is None else self._long_body.getvalue()
        self._body, self._long_body, self.in_head, self.on_wire = b"", None, True, 0
        if self.headers or self._body_size or self._since_body:
            self.headers, self._body_size, self._since_body = {}, 0, 0
        return body
