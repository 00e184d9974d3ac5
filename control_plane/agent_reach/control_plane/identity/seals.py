"""Lets a sidecar keep a record for the control plane, and hand it back unaltered if the store loses it."""

from __future__ import annotations

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from agent_reach.control_plane.identity.authority import Authority


class Seals:
    def __init__(self, authority: Authority, purpose: bytes) -> None:
        self._cipher = AESSIV(authority.derive_key(b"agent-reach seal 2 " + purpose))

    def seal(self, content: bytes, enclosure: bytes) -> bytes:
        """Vouches for `content`, which travels beside the seal, and hides `enclosure` in it."""
        return self._cipher.encrypt(enclosure, [content])

    def open(self, content: bytes, seal: bytes) -> bytes | None:
        """The enclosure, if this mesh made the seal for this content."""
        try:
            return self._cipher.decrypt(seal, [content])
        except InvalidTag:
            return None
