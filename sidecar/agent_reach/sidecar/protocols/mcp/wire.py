"""MCP's messages: JSON-RPC whose parameters and results stay unparsed."""

from __future__ import annotations

import base64
from importlib import metadata

import msgspec
from msgspec import UNSET, Raw, UnsetType

from agent_reach.sidecar.protocols.jsonrpc import ABSENT, ErrorObject

STATELESS = "2026-07-28"
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
IDENTITY = {"name": "agent-reach", "version": metadata.version("agent-reach-mesh")}

HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

encode = msgspec.json.Encoder().encode


class Message(msgspec.Struct):
    """A request, a notification (no id) or an answer (no method)."""

    jsonrpc: str
    id: int | str | UnsetType | None = UNSET
    method: str = ""
    params: Raw = Raw(b"{}")
    result: Raw = ABSENT
    error: ErrorObject | None = None

    def answers(self, request_id: int) -> bool:
        return not self.method and self.id == request_id


decode = msgspec.json.Decoder(Message).decode


def message_in(text: bytes) -> Message | None:
    try:
        return decode(text)
    except (ValueError, RecursionError):
        return None


def as_header(value: str) -> bytes:
    """The value as a header, in base64 if HTTP would alter it."""
    if value.isascii() and value.isprintable() and value == value.strip() and not _is_wrapped(value.encode()):
        return value.encode()
    return b"=?base64?%b?=" % base64.b64encode(value.encode())


def header_says(header: bytes | None, value: str) -> bool:
    if header and _is_wrapped(header):
        return header[9:-2] == base64.b64encode(value.encode())
    return header == value.encode()


def _is_wrapped(header: bytes) -> bool:
    return header.startswith(b"=?base64?") and header.endswith(b"?=")
