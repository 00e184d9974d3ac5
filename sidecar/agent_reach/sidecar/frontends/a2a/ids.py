"""The task and context ids that callers get: the agent's own, encrypted together with their instance.

Nothing is stored for a task, and an id means nothing to another namespace or at another agent.
"""

from __future__ import annotations

import base64
import functools
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from agent_reach.sidecar.base.state_file import State, load_state, save_state


class Ref(NamedTuple):
    """A task or a context, by the id that its agent knows."""

    id: str
    instance: str = ""  # empty for a task of the mesh's own
    capability: str = ""  # empty for a context


class _Key(State):
    key: bytes


@functools.cache
def _cipher(folder: Path) -> AESSIV:
    """SIV gives the same id each time, as callers compare them."""
    stored = load_state(folder / "a2a.json", _Key)
    if stored is None:
        save_state(folder / "a2a.json", stored := _Key(key=AESSIV.generate_key(256)))
    return AESSIV(stored.key)


class IdCipher:
    """Encrypts ids for one caller's namespace and one agent."""

    def __init__(self, folder: Path, namespace: str, agent: str) -> None:
        self._cipher, self._bound = _cipher(folder), [f"{namespace}\0{agent}".encode()]
        self._public_ids: dict[Ref, str] = {}

    def encrypt(self, ref: Ref) -> str:
        if ref not in self._public_ids:
            secret = self._cipher.encrypt(msgspec.msgpack.encode(ref), self._bound)
            self._public_ids[ref] = base64.urlsafe_b64encode(secret).decode().rstrip("=")
        return self._public_ids[ref]

    def decrypt(self, public_id: str) -> Ref | None:
        try:
            plain = self._cipher.decrypt(base64.urlsafe_b64decode(f"{public_id}=="), self._bound)
        except (ValueError, InvalidTag):
            return None
        return msgspec.msgpack.decode(plain, type=Ref)

    def keep(self, ref: Ref, public_id: str) -> None:
        """For an id that the caller made up, which it expects back."""
        self._public_ids[ref] = public_id
