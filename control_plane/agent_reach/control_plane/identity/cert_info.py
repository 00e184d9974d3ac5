"""Reads a sidecar's certificate for its join token, its roots and its expiry."""

from __future__ import annotations

import functools
from typing import NamedTuple, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.x509.oid import NameOID

from agent_reach.control_plane.identity.roots import Root


class CertInfo(NamedTuple):
    certificate: x509.Certificate
    token_id: str  # of the token that it joined with
    roots_tag: str  # of the roots that came with it
    expires_at: float

    @property
    def key(self) -> EllipticCurvePublicKey:
        return cast("EllipticCurvePublicKey", self.certificate.public_key())

    def is_signed_by(self, root: Root) -> bool:
        return _is_signed_by(self.certificate, root.certificate)


@functools.lru_cache(4096)
def read_cert_info(pem: bytes) -> CertInfo:
    certificate = x509.load_pem_x509_certificate(pem)
    subject = {attribute.oid: str(attribute.value) for attribute in certificate.subject}
    return CertInfo(
        certificate,
        subject.get(NameOID.USER_ID, ""),
        subject.get(NameOID.DN_QUALIFIER, ""),
        certificate.not_valid_after_utc.timestamp(),
    )


@functools.lru_cache(4096)
def _is_signed_by(certificate: x509.Certificate, root: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(root)
    except (ValueError, InvalidSignature):
        return False
    return True
