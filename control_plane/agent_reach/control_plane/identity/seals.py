"""Lets a sidecar keep a record for the control plane, and hand it back unaltered if the store loses it."""

from __future__ import annotations

import hmac

from agent_reach.control_plane.identity.authority import Authority

_MAC_BYTES = 32


class Seals:
    def __init__(self, authority: Authority, purpose: bytes) -> None:
        self._key = authority.derive_key(b"agent-reach seal 1 " + purpose)

    def seal(self, content: bytes, enclosure: bytes) -> bytes:
        """Vouches for `content`, which travels beside the seal, and for `enclosure`, which travels in it."""
        signed = len(content).to_bytes(8) + content + enclosure
        return hmac.digest(self._key, signed, "sha256") + enclosure

    def open(self, content: bytes, seal: bytes) -> bytes | None:
        """The enclosure, if this mesh made the seal for this content."""
        enclosure = seal[_MAC_BYTES:]
        return enclosure if hmac.compare_digest(seal, self.seal(content, enclosure)) else None
