"""Puts messages on a socket: all that is ready to be sent goes out as one batch.

A batch is four bytes of length and a MessagePack list of (call id, message). Under load that makes one
encode, one TLS record and one system call serve many calls.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Any, Protocol, cast

import msgspec

from agent_reach.model.limits import MAX_BODY

log = logging.getLogger(__name__)

ALPN = "reach-link/1"

_MAX_POLLS = 3
_MAX_SINGLE_BATCHES = 8  # after this many in a row of one message each, polling for more is a waste
_FLUSH_AT = 128 * 1024
_MAX_BATCH = MAX_BODY + 8 * _FLUSH_AT
_encode_into = msgspec.msgpack.Encoder().encode_into


class End(Protocol):
    def receive(self, call_id: int, message: Any) -> None: ...
    def lost(self) -> None: ...


class Wire(asyncio.Protocol):
    end: End

    def __init__(self, decoder: msgspec.msgpack.Decoder[Any], attach: Callable[[Wire], End | None]) -> None:
        """`attach` is called once connected. It returns the receiving end, or None to hang up."""
        self.received_data = False
        self._decode, self._attach = decoder.decode, attach
        self._call_soon = asyncio.get_running_loop().call_soon
        self._outgoing: list[tuple[int, Any]] = []
        self._outgoing_size = 0
        self._incoming: list[bytes] = []
        self._missing = self._single_batches = 0
        self._open = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._open = True
        if end := self._attach(self):
            self.end = end
        else:
            self._open = False
            transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.abort()

    def eof_received(self) -> None:
        self.abort()

    def abort(self) -> None:
        """Drops the link. No message is delivered after this returns."""
        if self._open:
            self._open = False
            self.transport.abort()
            del self.transport  # a lost link is remembered for minutes, and its TLS buffers are large
            self.end.lost()

    def send(self, call_id: int, message: Any, size: int) -> None:
        if not self._outgoing:
            self._call_soon(
                self._flush_when_quiet, 0, _MAX_POLLS if self._single_batches < _MAX_SINGLE_BATCHES else 0
            )
        self._outgoing.append((call_id, message))
        self._outgoing_size += size + 64
        if self._outgoing_size > _FLUSH_AT:
            self.flush()

    def _flush_when_quiet(self, before: int, polls_left: int) -> None:
        """Lets the loop poll again while that brings more to send. It never sleeps for more."""
        if polls_left and len(self._outgoing) > before:
            self._call_soon(self._flush_when_quiet, len(self._outgoing), polls_left - 1)
        else:
            self.flush()

    def flush(self) -> None:
        batch, self._outgoing, self._outgoing_size = self._outgoing, [], 0
        if batch and self._open and not self.transport.is_closing():
            self._single_batches = self._single_batches + 1 if len(batch) == 1 else 0
            buffer = bytearray(4)
            _encode_into(batch, buffer, 4)
            buffer[:4] = (len(buffer) - 4).to_bytes(4)
            self.transport.write(buffer)

    def data_received(self, data: bytes) -> None:
        self.received_data = True
        if self._incoming:
            self._incoming.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return None
            data = b"".join(self._incoming)
            self._incoming.clear()
        start, size = 0, len(data)
        while start < size and self._open:
            length = int.from_bytes(data[start : start + 4]) if size - start >= 4 else 0
            stop = start + 4 + length
            if length > _MAX_BATCH:
                return self._reject(f"a batch of {length} bytes")
            if stop > size:
                self._incoming.append(data[start:])
                self._missing = stop - size
                return None
            try:
                batch = self._decode(memoryview(data)[start + 4 : stop])
            except (ValueError, RecursionError) as error:
                return self._reject(str(error))
            for call_id, message in batch:
                if self._open:
                    self.end.receive(call_id, message)
            start = stop
        return None

    def _reject(self, reason: str) -> None:
        log.warning(
            "Dropped the link with %s, which sent %s", self.transport.get_extra_info("peername"), reason
        )
        self.abort()
