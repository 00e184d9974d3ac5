"""A token: the fingerprint of the mesh's root certificate, and a secret that the control plane checks."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agent_reach.errors import InvalidRequest
from agent_reach.model.text import without_bom

_FORM = re.compile(r"reach1\.([0-9a-f]{64})\.([A-Za-z0-9_.-]+)")


def fingerprint(certificate_der: bytes) -> str:
    return hashlib.sha256(certificate_der).hexdigest()


def roots_tag(fingerprints: Iterable[str]) -> str:
    """A short name for some roots, the signing one first."""
    return "-".join(each[:12] for each in fingerprints)


class Token(NamedTuple):
    root_fingerprint: str
    secret: str

    @classmethod
    def parse(cls, text: str, *, source: str = "The token") -> Token:
        if match := _FORM.fullmatch(text.strip()):
            return cls(match[1], match[2])
        raise InvalidRequest(
            f"{source} is not an Agent-Reach token. Use the control plane's admin.token, "
            "or make one with `reachctl token create`."
        )

    @classmethod
    def read(cls, path: Path) -> Token:
        try:
            text = without_bom(path.read_bytes()).decode(errors="replace")
            return cls.parse(text, source=f"What {path} holds")
        except OSError as error:
            raise InvalidRequest(
                f"Cannot read the token file {path}: {error.strerror}. "
                "The control plane writes admin.token in its data folder when it starts."
            ) from None

    def reveal(self) -> str:
        return f"reach1.{self.root_fingerprint}.{self.secret}"

    def metadata(self) -> tuple[tuple[str, str]]:
        return (("authorization", f"Bearer {self.reveal()}"),)

    def __repr__(self) -> str:
        return f"Token({self.root_fingerprint[:8]}…)"
