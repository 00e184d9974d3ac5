"""The backup file: a line that gives its version, the contents as MessagePack, then the SHA-256 of both."""

from __future__ import annotations

import hashlib
import re

import msgspec

from agent_reach.errors import InvalidRequest

VERSION = 1
PIECE = 1024 * 1024  # bytes in one message
_HEADING = re.compile(rb"agent-reach backup (\d{1,9})\n")
_DIGEST_BYTES = 32


class Archive(msgspec.Struct, frozen=True):
    made_at: float  # Unix seconds
    revision: int
    items: dict[str, bytes]

    def to_bytes(self) -> bytearray:
        content = bytearray(b"agent-reach backup %d\n" % VERSION)
        msgspec.msgpack.Encoder().encode_into(self, content, len(content))
        content += hashlib.sha256(content).digest()
        return content

    @classmethod
    def from_bytes(cls, content: bytes | bytearray) -> Archive:
        try:
            return msgspec.msgpack.decode(checked_body(content), type=cls)
        except msgspec.DecodeError as error:
            raise InvalidRequest(f"The backup is damaged ({error}). Use another copy.") from None


def checked_body(content: bytes | bytearray) -> memoryview:
    if not (heading := _HEADING.match(content)):
        raise InvalidRequest("That file is not a backup. Give one that `reachctl backup` wrote.")
    if (version := int(heading[1])) > VERSION:
        raise InvalidRequest(
            f"The backup has version {version}, and this release reads up to {VERSION}. Upgrade it first."
        )
    signed = memoryview(content)[:-_DIGEST_BYTES]
    if hashlib.sha256(signed).digest() != content[-_DIGEST_BYTES:]:
        raise InvalidRequest("The backup is damaged or cut short: its checksum is wrong. Use another copy.")
    return signed[heading.end() :]
