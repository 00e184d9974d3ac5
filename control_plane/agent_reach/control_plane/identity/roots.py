"""What a root file holds, and the three steps that replace its root. No I/O.

The file is PEM: the signing root's key and certificate, then, during a rotation, those of a root
that is only trusted. Lines outside the blocks say which way the rotation runs, and what was dropped.
"""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Literal

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from agent_reach._servers.rpc.token import fingerprint, roots_tag
from agent_reach.control_plane.identity.certificates import common_name, draft, key_pem, new_key
from agent_reach.errors import InvalidRequest

Stage = Literal["steady", "added", "switched"]

_LIFETIME = timedelta(days=3650)
_SECOND_ROOT = re.compile(rb"^# (next|previous) root\s*$", re.MULTILINE)
_DROPPED = re.compile(rb"^# dropped ([0-9a-f]{64})\s*$", re.MULTILINE)
_WHAT_COMES_NEXT = {
    "steady": "holds one root. A rotation starts with `reachctl root add`",
    "added": "holds a new root that does not sign yet. The next step is `reachctl root switch`",
    "switched": "still holds the old root beside the new. The next step is `reachctl root drop`",
}


@dataclass(frozen=True)
class Root:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def new(cls) -> Root:
        # TLS libraries look for an issuer by name, so two roots must not share one.
        key, name = new_key(), f"Agent-Reach root {secrets.token_hex(4)}"
        unsigned = draft(common_name(name), key.public_key(), datetime.now(UTC), _LIFETIME, is_root=True)
        return cls(key, unsigned.issuer_name(common_name(name)).sign(key, hashes.SHA256()))

    @classmethod
    def parse(cls, pem: bytes) -> Root:
        key, certificate = load_pem_private_key(pem, None), x509.load_pem_x509_certificate(pem)
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's")
        return cls(key, certificate)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.certificate.public_bytes(Encoding.DER))

    @cached_property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    def derive_key(self, purpose: bytes) -> bytes:
        secret = self.key.private_numbers().private_value.to_bytes((self.key.key_size + 7) // 8)
        return HKDF(hashes.SHA256(), 32, salt=None, info=purpose).derive(secret)

    def to_pem(self) -> bytes:
        return key_pem(self.key) + self.certificate_pem


@dataclass(frozen=True)
class Roots:
    trusted: tuple[Root, ...]  # the first one signs
    stage: Stage = "steady"
    dropped: tuple[str, ...] = ()  # fingerprints, by which an old backup or token is recognised

    @classmethod
    def parse(cls, pem: bytes) -> Roots:
        """Raises ValueError."""
        first, *second = _SECOND_ROOT.split(pem, maxsplit=1)
        try:
            trusted = tuple(map(Root.parse, [first, *second[1:]]))
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise ValueError("it is not an ECDSA key with its certificate, in PEM") from None
        stage: Stage = "steady" if not second else "added" if second[0] == b"next" else "switched"
        return cls(trusted, stage, tuple(each.decode() for each in _DROPPED.findall(pem)))

    def to_pem(self) -> bytes:
        heading = b"# next root\n" if self.stage == "added" else b"# previous root\n"
        dropped = "".join(f"# dropped {each}\n" for each in self.dropped)
        return heading.join(root.to_pem() for root in self.trusted) + dropped.encode()

    @property
    def signer(self) -> Root:
        return self.trusted[0]

    @cached_property
    def fingerprints(self) -> list[str]:
        return [root.fingerprint for root in self.trusted]

    @cached_property
    def certificates_pem(self) -> bytes:
        return b"".join(root.certificate_pem for root in self.trusted)

    @cached_property
    def tag(self) -> str:
        return roots_tag(self.fingerprints)

    def add(self) -> Roots:
        self._expect("steady")
        return replace(self, trusted=(self.signer, Root.new()), stage="added")

    def switch(self) -> Roots:
        self._expect("added")
        return replace(self, trusted=self.trusted[::-1], stage="switched")

    def drop(self) -> Roots:
        self._expect("switched")
        return Roots((self.signer,), "steady", (*self.dropped, self.trusted[1].fingerprint))

    def _expect(self, stage: Stage) -> None:
        if self.stage != stage:
            raise InvalidRequest(f"That file {_WHAT_COMES_NEXT[self.stage]}.")
