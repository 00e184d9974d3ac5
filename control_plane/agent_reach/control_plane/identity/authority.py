"""The mesh's root key, and the certificates that it signs."""

from __future__ import annotations

import fcntl
import hashlib
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from agent_reach.daemon.data_folder import write_private
from agent_reach.errors import InvalidRequest, Unavailable
from agent_reach.model.names import SidecarIdentity, sidecar_dns_name
from agent_reach.rpc.token import fingerprint

ROOT_FILE = "root.pem"  # the key and the certificate together, so that neither is seen without the other
LIFETIME = timedelta(days=7)
_ROOT_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)


class Authority:
    def __init__(self, pem: bytes) -> None:
        key = load_pem_private_key(pem, None)
        self._root = x509.load_pem_x509_certificate(pem)
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != self._root.public_key():
            raise ValueError("the key is not the certificate's")
        self._key = key
        self.root_pem = self._root.public_bytes(Encoding.PEM)
        self.fingerprint = fingerprint(self._root.public_bytes(Encoding.DER))

    @classmethod
    def open(cls, folder: Path) -> Authority:
        """Reads the root in `folder`. The first of the replicas that start there makes it."""
        path = folder / ROOT_FILE
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write_private(path, _new_root())
            return cls(path.read_bytes())
        except (OSError, ValueError, TypeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not a key with its certificate"
            raise Unavailable(f"Cannot use {path}: {reason}. Copy it from a replica or a backup.") from None
        finally:
            os.close(lock)

    def derive_key(self, purpose: bytes) -> bytes:
        secret = self._key.private_numbers().private_value.to_bytes(32)
        return HKDF(hashes.SHA256(), 32, salt=None, info=purpose).derive(secret)

    def issue_to_sidecar(self, key: ec.EllipticCurvePublicKey, identity: SidecarIdentity) -> x509.Certificate:
        return self.issue(key, sidecar_dns_name(identity.id), identity.spiffe_id, datetime.now(UTC))

    def issue(
        self, key: ec.EllipticCurvePublicKey, dns_name: str, uri: str, now: datetime
    ) -> x509.Certificate:
        names = [x509.DNSName(dns_name), x509.UniformResourceIdentifier(uri)]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return (
            _draft(dns_name, key, now, is_root=False)
            .issuer_name(self._root.subject)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .sign(self._key, hashes.SHA256())
        )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def sidecar_id_of(key: ec.EllipticCurvePublicKey) -> str:
    return hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()[:16]


def requested_key(signing_request: bytes) -> ec.EllipticCurvePublicKey:
    """The request's key. Its signature proves that the sender holds it, and so owns the id."""
    try:
        request = x509.load_pem_x509_csr(signing_request)
        key = request.public_key()
        if (
            request.is_signature_valid
            and isinstance(key, ec.EllipticCurvePublicKey)
            and key.curve.name == "secp256r1"
        ):
            return key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise InvalidRequest(
        "To join, send a PEM certificate signing request that is signed by its EC P-256 key."
    )


def _new_root() -> bytes:
    key, name = new_key(), "Agent-Reach root"
    draft = _draft(name, key.public_key(), datetime.now(UTC), is_root=True)
    return key_pem(key) + draft.issuer_name(_name(name)).sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _draft(
    name: str, key: ec.EllipticCurvePublicKey, now: datetime, *, is_root: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_root,
        key_cert_sign=is_root,
        crl_sign=is_root,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + (_ROOT_LIFETIME if is_root else LIFETIME))
        .add_extension(x509.BasicConstraints(ca=is_root, path_length=0 if is_root else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
