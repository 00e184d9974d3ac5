"""Writes a message with one system call."""

import asyncio

_COPY_BELOW = 32 * 1024


def write_message(transport: asyncio.WriteTransport, head: bytes, body: bytes) -> None:
    if len(body) < _COPY_BELOW:
        transport.write(head + body)
    else:
        transport.writelines((head, body))
