"""Seals records (authenticated encryption), so that a sidecar's copy can restore what the store loses."""

from __future__ import annotations

import contextlib

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from agent_reach.control_plane.identity.authority import Authority


class RecordSigner:
    def __init__(self, authority: Authority, purpose: bytes) -> None:
        self._authority, self._purpose = authority, b"agent-reach seal 2 " + purpose

    def seal(self, content: bytes, payload: bytes) -> bytes:
        """Encrypts `payload`, and authenticates `content`, which is sent in the clear beside the seal."""
        return AESSIV(self._authority.roots.signer.derive_key(self._purpose)).encrypt(payload, [content])

    def open(self, content: bytes, seal: bytes) -> bytes | None:
        """The payload, if a root that this mesh trusts made the seal for this content."""
        for root in self._authority.roots.trusted:
            with contextlib.suppress(InvalidTag):
                return AESSIV(root.derive_key(self._purpose)).decrypt(seal, [content])
        return None
