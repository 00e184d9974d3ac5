"""Lets a sidecar keep a record for the control plane, and hand it back unaltered if the store loses it."""

from __future__ import annotations

import contextlib

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from agent_reach.control_plane.identity.authority import Authority


class RecordSigner:
    def __init__(self, authority: Authority, purpose: bytes) -> None:
        self._authority, self._purpose = authority, b"agent-reach seal 2 " + purpose

    def seal(self, content: bytes, enclosure: bytes) -> bytes:
        """Vouches for `content`, which travels beside the seal, and hides `enclosure` in it."""
        return AESSIV(self._authority.roots.signer.derive_key(self._purpose)).encrypt(enclosure, [content])

    def open(self, content: bytes, seal: bytes) -> bytes | None:
        """The enclosure, if a root that this mesh trusts made the seal for this content."""
        for root in self._authority.roots.trusted:
            with contextlib.suppress(InvalidTag):
                return AESSIV(root.derive_key(self._purpose)).decrypt(seal, [content])
        return None
